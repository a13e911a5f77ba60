"""Maps app ids and handles to paths and pids, which backends never see."""
