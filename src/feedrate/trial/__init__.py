"""What runs in a trial's process, and the counting of what that process uses."""
