"""The block types that a platform file can name."""

from ringcheck_models.block import Block

BLOCK_TYPES: dict[str, type[Block]] = {}
