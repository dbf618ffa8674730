package rest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/released"
)

type document struct {
	Paths      map[string]map[string]operation
	Components struct{ Schemas map[string]schema }
}

type operation struct {
	OperationID string
	Parameters  []struct {
		Name, In string
		Required bool
		Schema   schema
	}
	RequestBody content
	Responses   map[string]content
}

type content struct {
	Content map[string]struct{ Schema schema }
}

type schema struct {
	Ref        string `json:"$ref"`
	Type       json.RawMessage
	Items      *schema
	Enum       []string
	Required   []string
	Properties map[string]schema
}

func (s schema) String() string {
	switch {
	case s.Ref != "":
		return path.Base(s.Ref)
	case s.Items != nil:
		return "[]" + s.Items.String()
	}
	return strings.ReplaceAll(string(s.Type), `"`, "")
}

func fetchDocument(t *testing.T, a *servertest.Appliance) (d document) {
	text := send(t, a, "", "GET /openapi.json").body
	if strings.Contains(text, "://") {
		t.Error("the OpenAPI document names a host")
	}
	must(0, json.Unmarshal([]byte(text), &d))
	return d
}

func (d document) operations() map[string]operation {
	all := map[string]operation{}
	for route, methods := range d.Paths {
		for method, op := range methods {
			all[strings.ToUpper(method)+" "+strings.TrimPrefix(route, api.Prefix)] = op
		}
	}
	return all
}

func TestTheAPILosesNothingThatWasReleased(t *testing.T) {
	d := fetchDocument(t, servertest.Start(t))
	var facts []string
	note := func(subject string, s schema) {
		facts = append(facts, subject+" "+s.String())
		for _, value := range s.Enum {
			facts = append(facts, subject+" may be "+value)
		}
	}
	for route, op := range d.operations() {
		var demands []string // One line holds them all, so that a new demand loses it.
		for _, parameter := range op.Parameters {
			note(route+" "+parameter.In+" "+parameter.Name, parameter.Schema)
			if parameter.Required {
				demands = append(demands, parameter.Name)
			}
		}
		for _, media := range op.RequestBody.Content {
			note(route+" takes", media.Schema)
			demands = append(demands, d.Components.Schemas[media.Schema.String()].Required...)
		}
		facts = append(facts, fmt.Sprint(route, " is ", op.OperationID, " and demands ",
			slices.Sorted(slices.Values(demands))))
		for status, response := range op.Responses {
			answer := route + " answers " + status
			for kind, media := range response.Content {
				answer += " " + kind + " " + media.Schema.String()
			}
			facts = append(facts, answer)
		}
	}
	for name, object := range d.Components.Schemas {
		for field, s := range object.Properties {
			note(fmt.Sprintf("%s.%s required=%v", name, field, slices.Contains(object.Required, field)), s)
		}
	}
	released.Check(t, "testdata/released.txt", facts)
}

func TestTheGoClientCallsEveryOperation(t *testing.T) {
	a := servertest.Start(t)
	for route, op := range fetchDocument(t, a).operations() {
		method := reflect.ValueOf(a.Client).MethodByName(op.OperationID)
		if !method.IsValid() {
			t.Errorf("the client has no method %s for %s", op.OperationID, route)
			continue
		}
		args := []reflect.Value{reflect.ValueOf(context.Background())}
		for i := 1; i < method.Type().NumIn(); i++ {
			arg := reflect.New(method.Type().In(i)).Elem()
			if arg.Kind() == reflect.String {
				arg.SetString("absent")
			} else if arg.Type() == reflect.TypeFor[api.ReplicaRef]() {
				arg.Set(reflect.ValueOf(api.ReplicaRef{VolumeID: "absent"}))
			}
			args = append(args, arg)
		}
		method.Call(args)
		if !strings.Contains(a.Log(), "route="+op.OperationID+" ") {
			t.Errorf("the client's %s did not reach %s", op.OperationID, route)
		}
	}
}
