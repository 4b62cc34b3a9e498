"""Speed and accuracy, compared with peer tools. Run `make bench`, or `make bench NAME=clicks` for one benchmark."""
