# Each target installs what it needs (see scripts/need). `make` alone lists the targets.

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
VERSION := $(shell scripts/version)

# With PROFILE=dev the lab runs the unoptimised binary of `make test`, which spares many minutes of compiling.
PROFILE ?= release
NUMAPOD_BIN := $(abspath $(CARGO_TARGET_DIR))/$(if $(filter dev,$(PROFILE)),stripped,release)/numapod
NUMAPOD_TOOLS := $(abspath $(CARGO_TARGET_DIR))/tools
PATH := $(NUMAPOD_TOOLS)/bin:$(PATH)
export CARGO CARGO_TARGET_DIR NUMAPOD_BIN NUMAPOD_TOOLS PATH PROFILE

IMAGE_ARCHIVE := dist/numapod-image.tar
LAB_TARGETS := demo e2e e2e-full compare

.PHONY: help toolchain build test lint bench image push dist manifests released $(LAB_TARGETS)
# The lab runs one cluster at a time, and apt one installation.
.NOTPARALLEL:

help:
	@sed -n 's/^## //p' Makefile

toolchain:
	@scripts/need toolchain

## build       The release binary
build: toolchain
ifeq ($(PROFILE),dev)
	$(CARGO) test --workspace --test cli --no-run
	install -D --strip $(CARGO_TARGET_DIR)/debug/numapod "$(NUMAPOD_BIN)"
else
	$(CARGO) build --release -p numapod
endif

## test        Every test that needs no VM
test:
	@scripts/need toolchain dbus-daemon
	$(CARGO) test --workspace
# A folder with XML exports of the machines in hwloc's test suite, which this repository does not hold.
ifdef NUMAPOD_TOPOLOGIES
	$(CARGO) test --workspace --tests -- --ignored recorded_machines
else
	@echo "SKIPPED, for want of hwloc's XML files in NUMAPOD_TOPOLOGIES: the tests on recorded machines" >&2
endif
	@scripts/if-available promtool $(CARGO) test --workspace --lib -- --ignored promtool
	@scripts/if-available helm scripts/check-chart
	@scripts/if-available promtool promtool test rules daemonset/tests/alerts.yaml

## lint        rustfmt, clippy, shellcheck, cppcheck, and the dependencies' licences and duplicates
lint:
	@scripts/need toolchain shellcheck cppcheck
	$(CARGO) fmt --all --check
	scripts/check-shell
	cppcheck --quiet --error-exitcode=1 --enable=warning,style,portability topology/src
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	$(CARGO) clippy --workspace --test e2e -- -D warnings
	@scripts/need cargo-deny
	$(CARGO) fetch --locked
	$(CARGO) deny --offline check --hide-inclusion-graph licenses bans sources

## bench       The benchmarks
bench: build
	$(CARGO) bench --workspace --bench '*'

## image       The container image, as dist/numapod-image.tar
image: build
	scripts/image "$(NUMAPOD_BIN)" localhost/numapod:$(VERSION) $(IMAGE_ARCHIVE)

## push        Copy the image to your registry: make push IMAGE=registry.example.com/numapod:TAG
ifneq ($(filter push,$(MAKECMDGOALS)),)
ifeq ($(IMAGE),)
$(error name the destination: make push IMAGE=registry.example.com/numapod:$(VERSION))
endif
endif
push: image
	@scripts/need skopeo
	skopeo copy $(SKOPEO_FLAGS) docker-archive:$(IMAGE_ARCHIVE) "docker://$(IMAGE)"

## dist        A tarball of the command line, its completions, the chart and the examples
dist: build
	scripts/dist "$(NUMAPOD_BIN)" dist

## manifests   Regenerate daemonset/*.yaml from the chart
manifests:
	@scripts/need helm
	scripts/manifests daemonset

## released    The last release's image and chart, which the lab upgrades from. RELEASED_IMAGE=FILE spares the build
released: toolchain
	tests/lab/released

## demo        Boot the lab, then pin and resize a pod on it
## e2e         The end-to-end tests, on the lab
## e2e-full    The same with the slow tests, a reboot, and other runtimes, drivers and versions
## compare     numapod beside the kubelet's own CPU policies, on the lab
$(LAB_TARGETS): image
	tests/lab/$@
e2e e2e-full: released
