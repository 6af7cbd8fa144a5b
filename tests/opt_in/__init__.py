"""Tests that need a long download or build. Each has a target in the Makefile."""
