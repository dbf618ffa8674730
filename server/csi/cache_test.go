package csi_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	"stowage.dev/stowage/api"
)

func TestAClassChoosesTheCacheMode(t *testing.T) {
	t.Parallel()
	p, a := startCluster(t)
	if mode := stored(t, a, p.create(claim("safe", nil))).CacheMode(); mode != api.CacheWritethrough {
		t.Errorf("without the parameter, the mode is %q", mode)
	}
	fast := p.create(claim("fast", parameters{"cache": "Writeback"}))
	if mode := stored(t, a, fast).CacheMode(); mode != api.CacheWriteback {
		t.Errorf("with the parameter, the mode is %q", mode)
	}
	other := claim("fast", parameters{"cache": "writethrough"})
	refused(t, second(p.CreateVolume(t.Context(), other)), codes.AlreadyExists, "cache")
}
