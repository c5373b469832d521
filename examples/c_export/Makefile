# `make run` exports controller.py to C, links main.c with it, and runs that.
PYTHON ?= $(firstword $(wildcard ../../.venv/bin/python) python3)
BUILD ?= build

.PHONY: run clean

run: $(BUILD)/pendulum
	$<

$(BUILD)/controller.h: controller.py
	$(PYTHON) controller.py $(BUILD)

$(BUILD)/pendulum: main.c $(BUILD)/controller.h
	$(CC) -O2 -Wall -I$(BUILD) -o $@ main.c -L$(BUILD) -lcontroller -lm -Wl,-rpath,$(abspath $(BUILD))

clean:
	rm -rf $(BUILD)
