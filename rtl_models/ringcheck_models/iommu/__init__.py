"""The data mover's IOMMU."""
