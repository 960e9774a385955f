"""What turns an offer into a trial. Only the loop calls one."""
