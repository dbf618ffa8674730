package volumes_test

import (
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/throttle"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func TestIOLimitsChangeOnlineAndSurviveRecovery(t *testing.T) {
	EachType(t, func(t *testing.T, kind api.VolumeType) {
		a := New(t)
		request := Request("db", kind)
		request.MaxIOPS = 500
		a.Create(request)
		request.MaxIOPS = 600
		Refused(t, ErrOf(a.Volumes.Create(a.Ctx, request)), api.CodeAlreadyExists, "other I/O limits")

		attachment := a.Attach("db")
		Got(a.Volumes.Update(a.Ctx, "db", api.UpdateVolume{MaxBandwidth: new(int64(1 << 20))}))(t)
		Refused(t, ErrOf(a.Volumes.Update(a.Ctx, "db", api.UpdateVolume{MaxIOPS: new(int64(-1))})), api.CodeInvalid)
		want := throttle.Limits{IOPS: 500, BytesPerSecond: 1 << 20}
		Equal(t, attachment.Volume.Limiter().Limits(), want)
		attachment.Detach()

		a.LoseInventory()
		Got(a.Recovery.Recover(a.Ctx))(t)
		attachment = a.Attach("db")
		defer attachment.Detach()
		Equal(t, attachment.Volume.Limiter().Limits(), want)
	})
}
