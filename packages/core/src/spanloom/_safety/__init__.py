"""What keeps our failures and our locks out of the host program."""
