package jobs

import (
	"testing"

	"stowage.dev/stowage/test/require"
)

func TestCloseWaitsForTheWorkThatWorkStarts(t *testing.T) {
	b, ended := NewBackground(), false
	b.Go(func() {
		<-b.Context().Done()
		b.Go(func() { ended = true })
	})
	b.Close()
	require.Equal(t, true, ended)
	late := make(chan bool)
	b.Go(func() { late <- b.Context().Err() != nil })
	require.Equal(t, true, <-late)
}
