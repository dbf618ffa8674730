package jobs

import (
	"testing"

	"stowage.dev/stowage/test/require"
)

func TestCloseWaitsForWorkAndLaterWorkFindsItsContextEnded(t *testing.T) {
	b, ended := NewBackground(), false
	b.Go(func() {
		<-b.Context().Done()
		ended = true
	})
	b.Close()
	require.Equal(t, true, ended)
	late := make(chan bool)
	b.Go(func() { late <- b.Context().Err() != nil })
	require.Equal(t, true, <-late)
}
