# What a new user does: take the library into a project, and copy code from the docs.

README ?= README.md

.PHONY: test-adoption test-docs

test-adoption: $(BUILD)/check_dumps ## Build a program by copying, pkg-config and CMake (needs pkg-config, CMake 4.4 and git)
	CC='$(CC)' tests/integration/adoption/adoption.sh $(abspath $<) $(README)

test-docs: $(LIBRARY) ## Compile the code in the header's comment and the docs (needs g++, CMake 4.4 and git)
	CC='$(CC)' CXX='$(CXX)' tests/integration/adoption/docs.sh $(abspath $<) $(README) $(wildcard docs/*.md)
