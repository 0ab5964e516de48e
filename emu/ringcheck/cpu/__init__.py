"""The RV32 controller. This is the only package that imports Unicorn."""
