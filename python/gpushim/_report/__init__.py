"""Merges the logs of many processes, and finds the hosts on which start-up faults gather."""
