package csi

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestHungNodeCallDelaysOnlyItsOwnVolumeAndNeverTheFence(t *testing.T) {
	var log bytes.Buffer
	e := &interceptor{log: slog.New(slog.NewTextHandler(&log, nil)), locks: newKeyLocks()}
	e.locks.timeout = time.Millisecond
	call := func(request any, during func() error) error {
		_, err := e.intercept(t.Context(), request, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) {
			return nil, during()
		})
		return err
	}
	nothing := func() error { return nil }
	err := call(&spec.NodeStageVolumeRequest{
		VolumeId: "a", Secrets: map[string]string{"key": "hunter2"},
	}, func() error {
		if err := call(&spec.NodeUnstageVolumeRequest{VolumeId: "a"}, nothing); status.Code(err) != codes.Aborted {
			t.Errorf("a call on the same volume gave %v", err)
		}
		for _, free := range []any{
			&spec.NodeStageVolumeRequest{VolumeId: "b"}, &spec.NodeGetVolumeStatsRequest{VolumeId: "a"},
			&spec.ControllerUnpublishVolumeRequest{VolumeId: "a"},
		} {
			if err := call(free, nothing); err != nil {
				t.Errorf("%T gave %v", free, err)
			}
		}
		return errors.New("mounting 192.0.2.1:/0123456789abcdef01234567+hunter2 failed")
	})
	if status.Code(err) != codes.Internal || len(e.locks.held) > 0 ||
		strings.Contains(log.String()+err.Error(), "hunter2") {
		t.Errorf("got %v, with the locks %v and the log\n%s", err, e.locks.held, &log)
	}
}
