"""How fast the service and the command are, beside `nvbench-compare-robust`, and how they scale."""
