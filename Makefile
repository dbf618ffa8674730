# make run | build | install | test | test-e2e | lint | bench

PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

# The tags keep the C library out of all but SQLite, so that a release can be static.
# Every target uses the same flags, and so the same build cache.
export GOFLAGS := -trimpath -tags=netgo,osusergo,sqlite_omit_load_extension,nomsgpack
LDFLAGS = -s -w -X main.version=$(VERSION)

.PHONY: build run install test test-e2e lint bench clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/stowage ./cmd/stowage

# ARGS holds flags for `stowage serve`.
run: build
	bin/stowage serve $(ARGS)

install: build
	install -D -m 755 bin/stowage $(DESTDIR)$(PREFIX)/bin/stowage

# RACE=1 turns the race detector on.
test:
	go test $(if $(RACE),-race) $$(go list ./... | grep -v /test/e2e)

# Needs root and the real clients: see .ci/install. RUN selects tests, as `go test -run` does.
test-e2e:
	test/lab/lab go test -count=1 -v -parallel 4 -timeout 40m -run '$(RUN)' ./test/e2e

lint:
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "run gofmt on: $$unformatted"; exit 1; }
	go vet ./...
	golangci-lint run

bench: build
	test/lab/lab test/bench/run $(ARGS)

clean:
	rm -rf bin dist
