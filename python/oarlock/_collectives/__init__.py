"""Shared-memory collectives behind torch.distributed. The start-up hook brings them in."""
