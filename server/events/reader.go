package events

import (
	"strconv"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/inventory"
)

// Reader is someone who may read only part of the log. The zero Reader may read all of it.
type Reader struct {
	Volumes inventory.IDSet             // The volumes whose events it may read.
	Redact  func(message string) string // Removes what it may not know.
}

// EventsFor is [Log.Events] for a reader.
func (l *Log) EventsFor(reader Reader, filter api.EventFilter) (api.Page[api.Event], error) {
	page, err := l.eventsOf(reader.Volumes, filter) // It also validates the filter.
	if err != nil || reader.Redact == nil {
		return page, err
	} else if filter.Search != "" {
		return l.searchRedacted(reader, filter)
	}
	for i, event := range page.Items {
		page.Items[i].Message = reader.Redact(event.Message)
	}
	return page, nil
}

// searchRedacted leaves out the events that match only by their redacted text. Otherwise a reader could find that text
// out, letter by letter.
func (l *Log) searchRedacted(reader Reader, filter api.EventFilter) (api.Page[api.Event], error) {
	page, search := api.Page[api.Event]{Items: []api.Event{}}, api.Fold(filter.Search)
	size, _ := filter.Size()
	beforeID, _ := strconv.ParseInt(filter.Cursor, 10, 64)
	withTotal := filter.WithTotal
	for filter.Paging = (api.Paging{Limit: api.MaxPageSize}); ; {
		candidates, err := l.eventsOf(reader.Volumes, filter)
		for _, event := range candidates.Items {
			hadText := strings.Contains(strings.ToLower(event.Message), search)
			event.Message = reader.Redact(event.Message)
			if hadText && !strings.Contains(strings.ToLower(event.Message), search) {
				continue
			}
			if withTotal {
				page.Total++
			}
			switch {
			case beforeID != 0 && event.ID >= beforeID:
			case len(page.Items) < size:
				page.Items = append(page.Items, event)
			default:
				page.NextCursor = strconv.FormatInt(page.Items[size-1].ID, 10)
			}
		}
		if filter.Cursor = candidates.NextCursor; err != nil || filter.Cursor == "" {
			return page, err
		}
	}
}
