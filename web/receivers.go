package web

import (
	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/notify"
)

const receiversPath = "/receivers"

// receiverHandler serves the list of the receivers of notifications, and their forms.
type receiverHandler struct {
	receivers *notify.Service
}

func (h *receiverHandler) routes() routes {
	return routes{
		pages: []page{
			{"/receivers", auth.ManageReceivers, h.receiverList},
		},
		changes: []change{
			{"/new/receiver", auth.ManageReceivers, h.addReceiver},
			{"/receivers/{receiver}/test", auth.ManageReceivers, h.testReceiver},
			{"/receivers/{receiver}/remove", auth.ManageReceivers, h.removeReceiver},
		},
	}
}

func (h *receiverHandler) receiverList(v *visit) error {
	page, err := h.receivers.List(v.ctx, v.paging())
	return show(v, "receivers", "Notifications", page, err)
}

func (h *receiverHandler) addReceiver(v *visit) (*form, error) {
	return &form{
		Title: "Add a receiver", Submit: "Add receiver", Back: receiversPath,
		Fields: []*field{
			nameField("ops"),
			{Name: "url", Label: "URL", Kind: passwordField, Required: true,
				Hint: "A webhook’s URL, or smtp://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS. It is kept secret."},
			{Name: "format", Label: "Format", Kind: selectField, Choices: []choice{
				{"", "As the URL suggests"}, {string(api.FormatJSON), "JSON"},
				{string(api.FormatSlack), "Slack-compatible"}, {string(api.FormatNtfy), "ntfy"},
			}},
			{Name: "severity", Label: "Send", Kind: radioField, Values: []string{string(api.SeverityWarning)},
				Choices: []choice{
					{string(api.SeverityError), "Errors"}, {string(api.SeverityWarning), "Errors and warnings"},
					{string(api.SeverityInfo), "All events"},
				}},
			{Name: "ca", Label: "CA certificate", Kind: linesField,
				Hint: "In PEM format. Leave it empty if the system’s CAs vouch for the receiver."},
		},
		apply: func(f *form) (notice, error) {
			receiver, err := h.receivers.Add(v.ctx, api.AddReceiver{
				Name: f.text("name"), URL: f.text("url"), Format: api.NotificationFormat(f.text("format")),
				Severity: api.Severity(f.text("severity")), CA: f.text("ca"),
			})
			return noticef("Receiver “%s” is added. Test it now.", receiver.Name), err
		},
	}, nil
}

func (h *receiverHandler) testReceiver(v *visit) (*form, error) {
	receiver, err := h.receivers.Get(v.ctx, v.PathValue("receiver"))
	return &form{
		Title: "Test receiver " + receiver.Name, Submit: "Send a test message", Back: receiversPath,
		apply: func(*form) (notice, error) {
			_, err := h.receivers.Test(v.ctx, receiver.Name)
			return noticef("Receiver “%s” accepted the test message.", receiver.Name), err
		},
	}, err
}

func (h *receiverHandler) removeReceiver(v *visit) (*form, error) {
	receiver, err := h.receivers.Get(v.ctx, v.PathValue("receiver"))
	return (&form{
		Title: "Remove receiver " + receiver.Name, Submit: "Remove receiver", Back: receiversPath,
		apply: func(*form) (notice, error) {
			return noticef("Receiver “%s” is removed.", receiver.Name), h.receivers.Remove(v.ctx, receiver.Name)
		},
	}).confirmed(receiver.Name), err
}
