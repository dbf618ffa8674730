package web

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
)

func TestANoticeDoesNotCallAFailureASuccess(t *testing.T) {
	const problem = "the pool is full"
	for _, n := range []notice{
		volumeNotice(api.Volume{State: api.StateFailed, Problem: problem}, "is ready"),
		volumeNotice(api.Volume{State: api.StateReady, Problem: problem}, "is ready"),
		snapshotNotice(api.Snapshot{State: api.StateFailed, Problem: problem}),
	} {
		if strings.Contains(n.Text, " is ") || len(n.Problems) != 1 || n.Problems[0] != problem {
			t.Errorf("the notice is %+v", n)
		}
	}
}

func TestStripesAreAskedForOnlyOnLustre(t *testing.T) {
	plain := &form{Fields: stripeFields([]api.Pool{{}})}
	if stripes, err := plain.stripes(); len(plain.Fields) != 0 || stripes != nil || err != nil {
		t.Fatalf("without Lustre: %d fields, %v and %v", len(plain.Fields), stripes, err)
	}
	f := &form{Fields: stripeFields([]api.Pool{{}, {Lustre: &api.LustrePool{}}})}
	f.Fields[0].Values, f.Fields[1].Values = []string{" -1"}, []string{"4 Mi"}
	if stripes, err := f.stripes(); err != nil || *stripes != (api.Stripes{Count: -1, SizeBytes: 4 << 20}) {
		t.Fatalf("got %v and %v", stripes, err)
	}
	f.Fields[0].Values = []string{"many"}
	if _, err := f.stripes(); api.CodeOf(err) != api.CodeInvalid {
		t.Fatalf("a count of many gave %v", err)
	}
}
