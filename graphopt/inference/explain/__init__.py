"""Why a shape is what it is, is unknown or failed."""
