# make run | build | install | package | image | chart | test | test-e2e | soak | fuzz | lint | bench

PREFIX  ?= /usr/local
DIST    ?= dist
# The last tag, or 0.0, and then the commits since: it rises, as package managers need.
TAG     := $(shell git describe --tags --abbrev=0 --match 'v*' 2>/dev/null)
COMMITS := $(shell git rev-list --count $(if $(TAG),$(TAG)..)HEAD 2>/dev/null || echo 0)
VERSION ?= $(if $(TAG),$(TAG:v%=%)$(if $(filter-out 0,$(COMMITS)),+$(COMMITS)),0.0.$(COMMITS))
ARCH     = $(shell go env GOARCH)
NFPM    ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

# The tags keep the C library out of all but SQLite, so that a release can be static.
# Every target uses the same flags, and so the same build cache.
# The program is stripped, so compiling debug information would only take time.
export GOFLAGS := -trimpath -tags=netgo,osusergo,sqlite_omit_load_extension,nomsgpack -gcflags=all=-dwarf=false
export CGO_CFLAGS ?= -O2
LDFLAGS = -s -w -X main.version=$(VERSION)

.PHONY: build run install install-provider package image chart test compile-tests test-container test-upgrade modules test-e2e soak fuzz fixture lint bench bench-go bench-backup bench-replica clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/stowage ./cmd/stowage

# ARGS holds flags for `stowage serve`.
run: build
	bin/stowage serve $(ARGS)

# The program, its completions and man pages, and the systemd unit.
install: build
	deploy/package/lay-out bin/stowage '$(DESTDIR)' '$(PREFIX)'

# Terraform and OpenTofu both look in this directory.
PLUGINS ?= $(HOME)/.terraform.d/plugins
install-provider:
	go build -ldflags '$(LDFLAGS)' -o '$(PLUGINS)/stowage.dev/stowage/stowage/$(VERSION)/$(shell go env GOOS)_$(ARCH)/' ./cmd/terraform-provider-stowage

# A .deb, an .rpm and a tarball of one static program.
package:
	rm -rf '$(DIST)/root'
	go build -ldflags '$(LDFLAGS) -linkmode external -extldflags -static' -o '$(DIST)/stowage' ./cmd/stowage
	deploy/package/lay-out '$(DIST)/stowage' '$(DIST)/root' /usr
	install -D -m 644 deploy/package/stowage.yaml '$(DIST)/root/etc/stowage/stowage.yaml'
	tar -C '$(DIST)/root' --owner 0 --group 0 -czf '$(DIST)/stowage-$(VERSION)-linux-$(ARCH).tar.gz' usr
	cp deploy/package/nfpm.yaml deploy/package/after-install deploy/package/before-remove '$(DIST)/root'
	cd '$(DIST)/root' && for kind in deb rpm; do ARCH=$(ARCH) VERSION=$(VERSION) $(NFPM) package -p $$kind -t .. || exit; done
	rm -rf '$(DIST)/root' '$(DIST)/stowage'

# The container image, and a Helm chart that installs it. Both carry the binary's version.
IMAGE  ?= stowage
DOCKER ?= docker
image:
	$(DOCKER) build --build-arg VERSION='$(VERSION)' --tag '$(IMAGE):$(subst +,_,$(VERSION))' .

chart:
	helm package deploy/helm/stowage --version '$(VERSION)' --app-version '$(VERSION)' --destination '$(DIST)'

# RACE=1 turns the race detector on. `make lint` runs go vet.
test:
	go test -vet=off $(if $(RACE),-race) $$(go list ./... | grep -v /test/e2e)

compile-tests:
	go list $(if $(RACE),-race) -test -deps -export $$(go list ./... | grep -v /test/e2e) >/dev/null

# No route leads out of the lab, so the modules that are built in there are fetched first.
modules:
	go list -deps -test ./... tool >/dev/null

# Needs root and the real clients: see .ci/install. RUN selects tests, as `go test -run` does.
test-e2e: modules
	test/lab/lab go test -vet=off -count=1 -v -parallel 4 -timeout 40m -run '$(RUN)' ./test/e2e

# Cuts the power under load CUTS times: see docs/durability.md. Needs root and xfsprogs.
CUTS ?= 200
SEED ?= $(shell date +%s)
soak: modules
	test/lab/lab go test -count=1 -v -timeout 0 -run '^TestPowerCuts' ./test/e2e -cuts $(CUTS) -seed $(SEED)
	STOWAGE_TEST_CRASH_STRIDE=1 go test -count=1 -timeout 0 -run '^TestACrash' ./server/replicate

# Runs every fuzz target, or those that RUN matches, for FUZZTIME each.
FUZZTIME ?= 5m
fuzz:
	test/fuzz '$(FUZZTIME)' '$(RUN)'

# Adds to test/e2e/testdata/releases what this version writes, for every later one to open.
fixture: modules
	test/lab/lab go test -count=1 -v -run '^TestEveryReleasesFixtureOpens$$' ./test/e2e -fixture '$(VERSION)'

# Upgrades from the commit PREVIOUS under mounted clients: see docs/durability.md.
PREVIOUS ?= 9c9f715
test-upgrade: modules
	rm -rf bin/previous && mkdir -p bin/previous && git archive '$(PREVIOUS)' | tar -x -C bin/previous
	go build -C bin/previous -o ../stowage-previous ./cmd/stowage && rm -rf bin/previous
	test/lab/lab go test -count=1 -v -run '^TestEveryReleasesFixtureOpens$$' ./test/e2e -previous '$(CURDIR)/bin/stowage-previous'

# Builds the image and runs deploy/compose with podman. It takes minutes, so CI leaves it out.
test-container:
	test/container/run

lint:
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "run gofmt on: $$unformatted"; exit 1; }
	GOGC=400 go vet ./...
	GOGC=400 golangci-lint run

# ARGS picks a part of the comparison with the peers, and leaves out the rest: see docs/performance.md.
bench: build
	test/lab/lab test/bench/run $(ARGS)
ifndef ARGS
	test/lab/lab test/bench/calls
	test/lab/lab test/bench/memory
	$(MAKE) bench-go bench-backup bench-replica
endif

# BACKUP is the disk's size in GiB, and its data and the change in MiB: see test/bench/backup.
bench-backup: build
	test/lab/lab test/bench/backup $(BACKUP)
ifndef BACKUP
	test/lab/lab test/bench/backup 16 2048 20
endif

# REPLICA is the disk's data and the change in MiB, and the number of small writes: see test/bench/replica.
bench-replica: build
	test/lab/lab test/bench/replica $(REPLICA)

bench-go:
	go test -p 1 -run none -bench 'FirstStart|Scale|Scrape' -benchtime 50x ./cmd/stowage ./server/storage ./server/metrics
	go test -p 1 -run none -bench 'IO|Pages' -benchmem ./store/tree ./web
	go test -run none -bench MovePause -benchtime 4x ./server/move
	go test -run none -bench Copy -benchtime 1x -count 5 ./store/disk
	go test -run none -bench Snapshot -benchtime 1x -timeout 1h ./store/pool

clean:
	rm -rf bin dist
