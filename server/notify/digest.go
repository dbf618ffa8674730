package notify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"stowage.dev/stowage/api"
)

const (
	maxDigestEvents = 20
	maxSummaryBytes = 160
)

// digest counts any number of events, and keeps the most important of them: the most severe, and then the newest.
type digest struct {
	events       []api.Event // The most important first.
	counts       [3]int      // By the severity's rank.
	aboutStorage bool        // Some event is not about a receiver.
}

func byImportance(a, b api.Event) int {
	return cmp.Or(cmp.Compare(b.Severity.Rank(), a.Severity.Rank()), cmp.Compare(b.ID, a.ID))
}

func byAge(a, b api.Event) int { return cmp.Compare(a.ID, b.ID) }

func (d *digest) add(event api.Event) {
	d.counts[event.Severity.Rank()]++
	d.aboutStorage = d.aboutStorage || !isAboutReceiver(event)
	at, _ := slices.BinarySearchFunc(d.events, event, byImportance)
	d.events = slices.Insert(d.events, at, event)
	d.events = d.events[:min(len(d.events), maxDigestEvents)]
}

func (d *digest) clone() digest {
	clone := *d
	clone.events = slices.Clone(d.events)
	return clone
}

func (d *digest) total() int { return d.counts[0] + d.counts[1] + d.counts[2] }

// severity returns the highest severity. The digest must not be empty.
func (d *digest) severity() api.Severity { return d.events[0].Severity }

func (d *digest) notification(appliance, applianceID string) api.Notification {
	summary := fmt.Sprintf("%s: %s", d.severity(), d.events[0].Message)
	if d.total() > 1 {
		var parts []string
		for rank, severity := range slices.Backward(api.Severities) {
			if d.counts[rank] > 0 {
				parts = append(parts, fmt.Sprintf("%s: %d", severity, d.counts[rank]))
			}
		}
		summary = fmt.Sprintf("%d events (%s)", d.total(), strings.Join(parts, ", "))
	}
	return api.Notification{
		Appliance: appliance, ApplianceID: applianceID, Severity: d.severity(),
		Summary: oneLine("Stowage on "+appliance+": "+summary, maxSummaryBytes),
		Events:  slices.SortedFunc(slices.Values(d.events), byAge), Omitted: d.total() - len(d.events),
	}
}

// plainText lists a notification's events, one on each line. If they don't fit into maxBytes, it leaves out the least
// important.
func plainText(n api.Notification, maxBytes int) string {
	const footerBytes = 80
	line := func(event api.Event) string {
		text := fmt.Sprintf("%s UTC %s: %s", event.Time.UTC().Format(time.DateTime), event.Severity, event.Message)
		return oneLine(text, maxBytes/2) + "\n"
	}
	events, space := slices.SortedFunc(slices.Values(n.Events), byImportance), maxBytes-footerBytes
	for i, event := range events {
		if space -= len(line(event)); space < 0 {
			events = events[:i]
			break
		}
	}
	var text strings.Builder
	for _, event := range slices.SortedFunc(slices.Values(events), byAge) {
		text.WriteString(line(event))
	}
	if omitted := n.Omitted + len(n.Events) - len(events); omitted > 0 {
		fmt.Fprintf(&text, "And %d more, which `stowage events` lists.\n", omitted)
	}
	return text.String()
}

// oneLine returns valid UTF-8 without line breaks or other controls, shortened to about maxBytes.
func oneLine(text string, maxBytes int) string {
	text = strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, text)
	if len(text) > maxBytes {
		return strings.ToValidUTF8(text[:maxBytes], "") + "…"
	}
	return text
}

// headerText keeps a reader from decoding part of text as an encoded word of RFC 2047.
func headerText(text string) string { return strings.ReplaceAll(text, "=?", "= ?") }
