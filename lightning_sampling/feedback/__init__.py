"""The way from a step's losses to the shares of later steps."""
