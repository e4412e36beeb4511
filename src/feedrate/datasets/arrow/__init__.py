"""What the formats that pyarrow reads have in common. It is imported only to open one."""
