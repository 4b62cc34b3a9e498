include ../../playbook.mk

data:
	@test -n "$(DATA)" || { echo "Name the folder with the data: make DATA=folder. README.md says where to get it." >&2; exit 1; }
