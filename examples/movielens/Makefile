include ../../playbook.mk

data:
	@test -n "$(DATA)" || { echo "Name the directory with the data: make DATA=directory. README.md says where to get it." >&2; exit 1; }

.PHONY: study
study: blend
	@$(FOLDWISE) board --metric mae
	@$(FOLDWISE) curve item_jaccard --setting params.k --values 1,2,5,10,20,40,80,160
	@$(FOLDWISE) curve user_pearson --setting params.k --values 1,2,5,10,20,40,80,160
	@$(FOLDWISE) curve item_jaccard
