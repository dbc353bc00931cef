"""The controller as a C library: `machine_code` emits the tick, and `library` wraps it in cmacrt.h and cmacrt.c."""
