# make demo        build, then compute features live and by replay, and compare them
# make example     run one of examples/, as in NAME=card_fraud; live too with KAFKA=ADDRESS
# make build       the release binary
# make wheel       the Python package, in target/wheels; then installs it apart, and runs its example
# make dist        the wheel, and an archive of the binary in target/dist, tried likewise; PROFILE=dist optimises more
# make lint        formatting, Clippy, Ruff and mypy
# make test        lints and every test, some on a real Kafka broker
# make soak        the simulation of faults, on many more seeds
# make fuzz        thousands of random queries, beside DuckDB; SEED=N picks others
# make test-spark  the cluster tests with a worker killed in every workload, and many random jobs in stages
# make nexmark     Nexmark on a million events, beside DuckDB and from Kafka
# make bench       replay beside DuckDB and Polars, and how its cost scales
# make bench-python  replay of frames in memory, beside Polars
# make bench-spark   replay on a cluster of two workers, beside Spark SQL
# make bench-live  throughput beside Flink, recovery from crashes, and latency
# make bench-serve the latency of scores and lookups, beside a steady stream from Kafka
#
# Each target first installs what it lacks, through scripts/setup.

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/samestream
TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET)/release/samestream
DEV := $(TARGET)/debug/samestream
VENV := $(CACHE)/venv/bin
FLINK_VENV := $(CACHE)/venv-flink/bin
# Puts the native module of a profile beside the package's sources.
LINK_MODULE = ln -sf "$(abspath $(TARGET))/$(1)/lib_native.so" python/samestream/_native.abi3.so
EXAMPLE_PORT := 19492
WORKLOADS :=
SUITES := main shapes operators
ROWS := 10000000
SEEDS := 0..10000
SEED := 1000
PROFILE := release
# Only the command line sets these: a broker named in the environment may be one in production.
NAME := card_fraud
KAFKA :=

# rustup's folder is not on the PATH of a shell that has read no profile.
export PATH := $(PATH):$(or $(CARGO_HOME),$(HOME)/.cargo)/bin

# One RocksDB serves every profile and Clippy, each of which would otherwise compile its own.
export ROCKSDB_LIB_DIR := $(CACHE)/rocksdb-11.8.1/lib
# Expanded late: only after setup is it known whether that library is static.
WITH_ROCKSDB = env $(shell test -e "$(ROCKSDB_LIB_DIR)/librocksdb.a" && echo ROCKSDB_STATIC=1)
CARGO = $(WITH_ROCKSDB) cargo

.PHONY: demo example build lint test soak fuzz nexmark bench bench-live bench-serve setup-build setup-lint setup-python setup-java setup-kafka setup-s3 setup-redis setup-chromium setup-promtool setup-deploy setup-flink
.PHONY: wheel archive dist module release-module test-spark bench-python bench-spark
.NOTPARALLEL:
.DEFAULT_GOAL := build

demo: build
	"$(RELEASE)" demo

example: build setup-python
	"$(VENV)/python" examples/run.py $(NAME) --bin "$(RELEASE)" $(if $(KAFKA),--kafka "$(KAFKA)")

build: setup-build
	$(CARGO) build --release --locked

wheel: setup-build setup-python
	rm -rf "$(TARGET)/wheels"
	PATH="$(VENV):$$PATH" $(WITH_ROCKSDB) maturin build -m python/Cargo.toml --locked --profile $(PROFILE) --out "$(TARGET)/wheels"
	scripts/try-package "$(TARGET)"/wheels/*.whl

archive: setup-build setup-python
	$(CARGO) build --profile $(PROFILE) --locked
	archive=$$(PATH="$(VENV):$$PATH" scripts/archive "$(TARGET)/$(PROFILE)/samestream" "$(TARGET)/dist") && \
	scripts/try-package "$$archive"

dist: archive wheel

module: setup-build setup-python
	$(CARGO) build --workspace --locked
	$(call LINK_MODULE,debug)

release-module: setup-build setup-python
	$(CARGO) build --workspace --release --locked
	$(call LINK_MODULE,release)

lint: setup-build setup-lint setup-python
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	"$(VENV)/ruff" check
	"$(VENV)/ruff" format --check
	"$(VENV)/mypy"

# `cargo test` also builds the programs that the later lines run.
test: lint module setup-kafka setup-s3 setup-redis setup-chromium setup-promtool setup-deploy
	$(CARGO) test --workspace --locked
	"$(VENV)/python" tests/cases/check.py --bin "$(DEV)"
	"$(VENV)/python" tests/fuzz/fuzz.py --bin "$(DEV)"
	PYTHONPATH=bench "$(VENV)/python" -m nexmark --bin "$(DEV)"
	"$(TARGET)/debug/examples/embedding" | diff examples/embedding/expected.jsonl -
	"$(VENV)/pytest" -q tests/connectors --bin="$(DEV)"
	cd python && "$(VENV)/python" -m mypy.stubtest --mypy-config-file ../mypy.ini samestream._native
	"$(VENV)/pytest" -q python/tests
	trap 'scripts/kafka stop $(EXAMPLE_PORT)' EXIT; trap 'exit 1' HUP INT TERM; \
	address=$$(scripts/kafka start $(EXAMPLE_PORT)) && \
	"$(VENV)/python" examples/run.py --bin "$(DEV)" --kafka "$$address"

test-spark: module setup-java
	"$(VENV)/pytest" -q python/tests/test_stages.py python/tests/test_spark.py --thorough

soak: setup-build
	SEEDS=$(SEEDS) $(CARGO) test --release --workspace --locked --test engine simulation::after_any

fuzz: build setup-python
	"$(VENV)/python" tests/fuzz/fuzz.py --bin "$(RELEASE)" --seed $(SEED) --jobs 2000
	"$(VENV)/python" tests/fuzz/fuzz.py --bin "$(RELEASE)" --seed $(SEED) --jobs 100 --rows 30000

nexmark: build setup-python setup-kafka
	trap 'scripts/kafka stop $(EXAMPLE_PORT)' EXIT; trap 'exit 1' HUP INT TERM; \
	address=$$(scripts/kafka start $(EXAMPLE_PORT)) && \
	PYTHONPATH=bench "$(VENV)/python" -m nexmark --bin "$(RELEASE)" --events 1000000 --kafka "$$address"

bench: build setup-python setup-kafka
	status=0; for suite in $(SUITES); do \
		"$(VENV)/python" bench/replay.py $$suite $(WORKLOADS) --bin "$(RELEASE)" --rows $(ROWS) || status=1; \
	done; \
	$(if $(WORKLOADS),,"$(VENV)/python" bench/scaling.py --bin "$(RELEASE)" --rows $(ROWS) &&) exit $$status

bench-python: release-module
	PYTHONPATH=python "$(VENV)/python" bench/frames.py $(WORKLOADS)

bench-spark: release-module setup-java
	PYTHONPATH=python "$(VENV)/python" bench/on_spark.py $(WORKLOADS)

bench-live: build setup-kafka setup-flink
	"$(FLINK_VENV)/python" bench/live.py throughput $(WORKLOADS) --bin "$(RELEASE)" --peers flink-heap
	"$(FLINK_VENV)/python" bench/live.py crash $(WORKLOADS) --bin "$(RELEASE)"
	"$(FLINK_VENV)/python" bench/live.py crash $(WORKLOADS) --bin "$(RELEASE)" --memory 64MiB
	"$(FLINK_VENV)/python" bench/live.py crash $(WORKLOADS) --bin "$(RELEASE)" --sink kafka
	"$(FLINK_VENV)/python" bench/live.py latency --bin "$(RELEASE)"

bench-serve: build setup-python setup-kafka
	"$(VENV)/python" bench/serving.py --bin "$(RELEASE)"

setup-build setup-lint setup-python setup-java setup-kafka setup-s3 setup-redis setup-chromium setup-promtool setup-deploy setup-flink:
	@scripts/setup $(@:setup-%=%)
