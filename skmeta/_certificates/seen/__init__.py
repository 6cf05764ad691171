"""What may have seen the rows that a certificate measures. Nothing here can lower one."""
