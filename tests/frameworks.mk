# What the tests of other frameworks need from the network, which they cannot reach themselves.

MODEL := all-MiniLM-L6-v2
MODEL_FILES := config.json model.safetensors tokenizer.json tokenizer_config.json

.PHONY: framework-data old-frameworks head-libraries deepspeed

framework-data: .venv/models/$(MODEL).stamp

old-frameworks: .venv/old/mxnet.stamp .venv/old/estimator.stamp

deepspeed: .venv/extra/deepspeed.stamp

# Kept off the path of other tests, since the frameworks import it wherever they find it.
.venv/extra/deepspeed.stamp: tests/resume/requirements-deepspeed.txt | .venv/dev.stamp
	DS_ACCELERATOR=cpu $(BIN)/pip install --quiet --no-build-isolation --no-deps --upgrade \
		--target $(basename $@) --requirement $<
	touch $@

head-libraries: .venv/heads.stamp

.venv/models/$(MODEL).stamp: | .venv/dev.stamp
	$(BIN)/python -m huggingface_hub.cli.hf download sentence-transformers/$(MODEL) $(MODEL_FILES) \
		--local-dir $(basename $@)
	touch $@

define make-environment
	$(BIN)/python -m venv --clear $(basename $@)
	$(basename $@)/bin/pip install --quiet --requirement $<
	touch $@
endef

.venv/old/%.stamp: examples/frameworks/requirements-%.txt | .venv/dev.stamp
	$(make-environment)

.venv/heads.stamp: bench/heads/requirements.txt | .venv/dev.stamp
	$(make-environment)
