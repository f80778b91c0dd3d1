"""What runs on the app's threads: find the parent, copy the values, queue the record."""
