include ../../playbook.mk

data:
	@test -n "$(DATA)" || { echo "Name the directory with the data: make DATA=directory. README.md says where to get it." >&2; exit 1; }
