package csi

import (
	"context"
	"log/slog"
	"path"
	"sync"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"stowage.dev/stowage/api"
)

const (
	// turnLimit is how long a call waits for an earlier call on the same volume. Without the wait, pods that start
	// together would be refused and would back off.
	turnLimit = 10 * time.Second
	// callLimit bounds a call whose caller set no deadline.
	callLimit = 5 * time.Minute
	// maxSubjectBytes limits a name or an ID. The CSI specification allows 128 bytes.
	maxSubjectBytes = 512
)

var grpcCodes = map[api.Code]codes.Code{
	api.CodeInvalid:         codes.InvalidArgument,
	api.CodeTooLarge:        codes.InvalidArgument,
	api.CodeUnauthenticated: codes.Unauthenticated,
	api.CodeForbidden:       codes.PermissionDenied,
	api.CodeNotFound:        codes.NotFound,
	api.CodeNodeNotFound:    codes.NotFound,
	api.CodeAlreadyExists:   codes.AlreadyExists,
	api.CodeInUse:           codes.FailedPrecondition,
	api.CodePrecondition:    codes.FailedPrecondition,
	api.CodeBusy:            codes.Aborted,
	api.CodeOutOfRange:      codes.OutOfRange,
	api.CodeNoSpace:         codes.ResourceExhausted,
	api.CodeRateLimited:     codes.Unavailable,
	api.CodeUnavailable:     codes.Unavailable,
}

// edge wraps every call with a lock, a timeout, error translation and logging. It never logs a request, which may
// contain secrets.
type edge struct {
	log   *slog.Logger
	turns *turns
}

func (e *edge) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	method, began := path.Base(info.FullMethod), time.Now()
	side, subject := subjectOf(request)
	if len(subject) > maxSubjectBytes {
		return nil, status.Errorf(codes.InvalidArgument, "a name or an ID of %d bytes is too long; the limit is %d", len(subject), maxSubjectBytes)
	}
	level := slog.LevelDebug
	if subject != "" {
		leave, ok := e.turns.take(ctx, side+subject)
		if !ok {
			return nil, status.Errorf(codes.Aborted, "another call on %s is in progress; retry later", subject)
		}
		defer leave()
		level = slog.LevelInfo
	}

	reply, err := handle(ctx, request)
	if err == nil {
		e.log.Log(ctx, level, "CSI call", "method", method, "subject", subject, "took", time.Since(began))
		return reply, nil
	}
	if _, isStatus := status.FromError(err); !isStatus {
		code, known := grpcCodes[api.CodeOf(err)]
		if !known {
			code = codes.Internal
		}
		// Messages quote mount sources, and the kubelet copies them into events.
		err = status.Error(code, api.WithoutNFSSecrets(err.Error()))
	}
	e.log.Warn("CSI call failed", "method", method, "subject", subject, "code", status.Code(err), "error", status.Convert(err).Message())
	return nil, err
}

// subjectOf returns the name or ID that a request changes, or "", and the service that handles the request. Each
// service has its own locks, so that a hung call on a node never delays the fencing of that node.
func subjectOf(request any) (side, subject string) {
	switch request := request.(type) {
	case *spec.CreateVolumeRequest:
		return "controller ", request.GetName()
	case *spec.CreateSnapshotRequest:
		return "controller ", request.GetName()
	case *spec.DeleteSnapshotRequest:
		return "controller ", request.GetSnapshotId()
	case *spec.DeleteVolumeRequest, *spec.ControllerPublishVolumeRequest, *spec.ControllerUnpublishVolumeRequest, *spec.ControllerExpandVolumeRequest:
		return "controller ", request.(volumeRequest).GetVolumeId()
	case *spec.NodeStageVolumeRequest, *spec.NodeUnstageVolumeRequest, *spec.NodePublishVolumeRequest,
		*spec.NodeUnpublishVolumeRequest, *spec.NodeExpandVolumeRequest:
		return "node ", request.(volumeRequest).GetVolumeId()
	}
	return "", ""
}

type volumeRequest interface{ GetVolumeId() string }

// turns is a set of mutexes, one for each key, whose lock operation can time out.
type turns struct {
	limit time.Duration

	mu    sync.Mutex               // Guards taken.
	taken map[string]chan struct{} // Each channel is closed when its lock is released.
}

func newTurns() *turns { return &turns{limit: turnLimit, taken: map[string]chan struct{}{}} }

func (t *turns) take(ctx context.Context, key string) (leave func(), ok bool) {
	ctx, cancel := context.WithTimeout(ctx, t.limit)
	defer cancel()
	for {
		t.mu.Lock()
		ended, busy := t.taken[key]
		if !busy {
			ended = make(chan struct{})
			t.taken[key] = ended
		}
		t.mu.Unlock()
		if !busy {
			return func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				delete(t.taken, key)
				close(ended)
			}, true
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, false
		}
	}
}
