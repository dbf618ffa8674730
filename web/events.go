package web

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

// eventHandler serves the event log.
type eventHandler struct {
	listEvents eventLister
}

func (h *eventHandler) routes() routes {
	return routes{
		pages: []page{
			{"/events", auth.Read, h.eventList},
		},
	}
}

// eventLister lists the events that the caller's scope may see.
type eventLister func(context.Context, api.EventFilter) (api.Page[api.Event], error)

// recent returns the newest events. The volume's ID may be empty, for all events.
func (list eventLister) recent(v *visit, volumeID string) ([]api.Event, error) {
	const shown = 8
	page, err := list(v.ctx, api.EventFilter{Paging: api.Paging{Limit: shown}, Volume: volumeID})
	return page.Items, err
}

func (h *eventHandler) eventList(v *visit) error {
	page, err := h.listEvents(v.ctx, api.EventFilter{
		Paging: v.paging(), Volume: v.FormValue("volume"), Severity: api.Severity(v.FormValue("severity")),
		Search: trimPasted(v.FormValue("search")),
	})
	return show(v, "events", "Events", page, err)
}
