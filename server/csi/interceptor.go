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
	// lockTimeout is how long a call waits for an earlier call on the same volume. Without the wait, pods that start
	// together would be refused and would back off.
	lockTimeout = 10 * time.Second
	// callTimeout bounds a call whose caller set no deadline.
	callTimeout = 5 * time.Minute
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

// interceptor wraps every call with a lock, a timeout, error translation and logging. It never logs a request, which
// may contain secrets.
type interceptor struct {
	log   *slog.Logger
	locks *keyLocks
}

func (i *interceptor) intercept(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	method, began := path.Base(info.FullMethod), time.Now()
	service, subject := subjectOf(request)
	if len(subject) > maxSubjectBytes {
		return nil, status.Errorf(codes.InvalidArgument, "a name or an ID of %d bytes is too long; the limit is %d",
			len(subject), maxSubjectBytes)
	}
	level := slog.LevelDebug
	if subject != "" {
		unlock, ok := i.locks.lock(ctx, service+subject)
		if !ok {
			return nil, status.Errorf(codes.Aborted, "another call on %s is in progress; retry later", subject)
		}
		defer unlock()
		level = slog.LevelInfo
	}

	reply, err := handle(ctx, request)
	if err == nil {
		i.log.Log(ctx, level, "CSI call", "method", method, "subject", subject, "took", time.Since(began))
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
	i.log.Warn("CSI call failed", "method", method, "subject", subject,
		"code", status.Code(err), "error", status.Convert(err).Message())
	return nil, err
}

// subjectOf returns the name or ID that a request changes, or "", and the service that handles the request. Each
// service has its own locks, so that a hung call on a node never delays the fencing of that node.
func subjectOf(request any) (service, subject string) {
	switch request := request.(type) {
	case *spec.CreateVolumeRequest:
		return "controller ", request.GetName()
	case *spec.CreateSnapshotRequest:
		return "controller ", request.GetName()
	case *spec.CreateVolumeGroupSnapshotRequest:
		return "controller ", request.GetName()
	case *spec.DeleteVolumeGroupSnapshotRequest:
		return "controller ", request.GetGroupSnapshotId()
	case *spec.DeleteSnapshotRequest:
		return "controller ", request.GetSnapshotId()
	case *spec.DeleteVolumeRequest, *spec.ControllerPublishVolumeRequest,
		*spec.ControllerUnpublishVolumeRequest, *spec.ControllerExpandVolumeRequest:
		return "controller ", request.(volumeRequest).GetVolumeId()
	case *spec.NodeStageVolumeRequest, *spec.NodeUnstageVolumeRequest, *spec.NodePublishVolumeRequest,
		*spec.NodeUnpublishVolumeRequest, *spec.NodeExpandVolumeRequest:
		return "node ", request.(volumeRequest).GetVolumeId()
	}
	return "", ""
}

type volumeRequest interface{ GetVolumeId() string }

// keyLocks is a set of mutexes, one for each key, whose lock operation can time out.
type keyLocks struct {
	timeout time.Duration

	mu   sync.Mutex               // Guards held.
	held map[string]chan struct{} // Each channel is closed when its lock is released.
}

func newKeyLocks() *keyLocks {
	return &keyLocks{timeout: lockTimeout, held: map[string]chan struct{}{}}
}

func (k *keyLocks) lock(ctx context.Context, key string) (unlock func(), ok bool) {
	ctx, cancel := context.WithTimeout(ctx, k.timeout)
	defer cancel()
	for {
		k.mu.Lock()
		released, busy := k.held[key]
		if !busy {
			released = make(chan struct{})
			k.held[key] = released
		}
		k.mu.Unlock()
		if !busy {
			return func() {
				k.mu.Lock()
				defer k.mu.Unlock()
				delete(k.held, key)
				close(released)
			}, true
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, false
		}
	}
}
