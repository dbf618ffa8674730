package rest_test

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
)

// These tests read the process's memory statistics, so they must not run in parallel with others.

func TestABodyOfManySmallValuesIsRefusedBeforeItIsParsed(t *testing.T) {
	a := servertest.Start(t)
	for name, item := range map[string]string{"numbers": "0", "objects": "{}", "huge numbers": "1e999"} {
		items := strings.Repeat(item+",", 1_000_000/(len(item)+1))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := send(t, a, a.Token, `POST /api/v1/volumes {"name":"a","grants":[`+items+item+`]}`)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; got.problem.Code != api.CodeTooLarge || used > 24<<20 {
			t.Errorf("%s: it allocated %d MiB, and answered %s", name, used>>20, got.body)
		}
	}
}

func liveHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second one empties sync.Pool.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestClientsThatDoNotReadALargeListHoldLittleMemory(t *testing.T) {
	const volumes, clients = 50, 2
	a := servertest.Start(t)
	largest := api.CreateVolume{Type: api.TypeFile, SizeBytes: 1 << 20, Labels: map[string]string{}}
	for i := range 64 {
		largest.Labels[fmt.Sprint("key", i)] = strings.Repeat(`"`, 1024)
	}
	for i := range 1024 {
		who := fmt.Sprintf("10.0.%d.%d", i/256, i%256)
		largest.Grants = append(largest.Grants, api.Grant{Who: who, ReadOnly: true, RootSquash: true, AnyPort: true})
	}
	for i := range volumes {
		largest.Name = fmt.Sprint("v", i)
		must(a.Client.CreateVolume(t.Context(), largest))
	}

	list := func() io.Reader {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, a.URL+"/api/v1/volumes", nil))
		request.Header.Set("Authorization", "Bearer "+a.Token)
		reply := must(http.DefaultClient.Do(request))
		t.Cleanup(func() { reply.Body.Close() })
		return reply.Body
	}
	replyBytes := must(io.Copy(io.Discard, list()))
	before := liveHeapBytes()
	for range clients {
		list()
	}
	// The server allocates until the sockets are full.
	await.Until(t, "the server holds less than a third of its replies", func() bool {
		return liveHeapBytes()-before < clients*replyBytes/3
	})
	page := must(a.Client.Volumes(t.Context(), api.VolumeFilter{Paging: api.Paging{Limit: 2}}))
	if len(page.Items) != 2 || len(page.Items[1].Grants) != 1024 || page.NextCursor == "" {
		t.Errorf("a page of two has %d items, and the cursor %q", len(page.Items), page.NextCursor)
	}
}
