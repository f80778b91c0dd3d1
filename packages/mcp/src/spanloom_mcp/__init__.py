"""`spanloom mcp`: let a coding agent read the runs, over the Model Context Protocol."""
