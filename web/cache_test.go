package web_test

import (
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
)

func TestTheCacheModeIsChosenAndChanged(t *testing.T) {
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	u.submit("/new/volume", "name", "db", "type", "block", "size_bytes", "8Mi", "cache", "writeback").
		has(`id="cache">writeback`).lacks("Clear fault")
	u.submit("/volumes/db/edit", "cache", "writethrough").has(`id="cache">writethrough`)
	if mode := must(a.Client.Volume(t.Context(), "db")).CacheMode(); mode != api.CacheWritethrough {
		t.Errorf("the volume's cache mode is %q", mode)
	}
	u.submit("/volumes/db/clear-fault", "confirm", "db").has("no faulted initiator")
}
