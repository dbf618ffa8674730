package rest

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type scheduleRef struct {
	Schedule string `path:"schedule" doc:"A schedule's name."`
}

type scheduleChange struct {
	Schedule string `path:"schedule" doc:"A schedule's name."`
	Body     api.UpdateSchedule
}

func (e *handler) scheduleRoutes() {
	register(e, route{id: "Schedules", pattern: "GET /schedules", action: auth.Read,
		summary: "List schedules"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.Schedule], error) {
			return e.Schedules.List(ctx, *in)
		})
	register(e, route{id: "CreateSchedule", pattern: "POST /schedules", action: auth.ManageSchedules,
		status:  http.StatusCreated,
		summary: "Create a schedule"},
		func(ctx context.Context, in *body[api.CreateSchedule]) (api.Schedule, error) {
			return e.Schedules.Create(ctx, peerOf(ctx).Caller, in.Body)
		})
	register(e, route{id: "Schedule", pattern: "GET /schedules/{schedule}", action: auth.Read,
		summary: "Show a schedule"},
		func(ctx context.Context, in *scheduleRef) (api.Schedule, error) {
			return e.Schedules.Get(ctx, in.Schedule)
		})
	register(e, route{id: "UpdateSchedule", pattern: "PATCH /schedules/{schedule}", action: auth.ManageSchedules,
		summary: "Change, pause or resume a schedule"},
		func(ctx context.Context, in *scheduleChange) (api.Schedule, error) {
			return e.Schedules.Update(ctx, peerOf(ctx).Caller, in.Schedule, in.Body)
		})
	register(e, route{id: "RunSchedule", pattern: "POST /schedules/{schedule}/run", action: auth.ManageSchedules,
		status:  http.StatusAccepted,
		summary: "Start a run of a schedule now"},
		func(ctx context.Context, in *scheduleRef) (api.Job, error) {
			return e.Schedules.Run(ctx, peerOf(ctx).Caller, in.Schedule)
		})
	registerNoContent(e, route{id: "DeleteSchedule", pattern: "DELETE /schedules/{schedule}",
		action: auth.ManageSchedules, summary: "Delete a schedule, and keep its snapshots and backups"},
		func(ctx context.Context, in *scheduleRef) error {
			return e.Schedules.Delete(ctx, peerOf(ctx).Caller, in.Schedule)
		})
}
