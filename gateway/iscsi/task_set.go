package iscsi

import "slices"

// taskSet holds a session's tasks, in no order. Its connection's mu guards it.
type taskSet []*task

// find returns the task with an InitiatorTaskTag, or nil.
func (s *taskSet) find(tag uint32) *task {
	for _, t := range *s {
		if t.tag == tag {
			return t
		}
	}
	return nil
}

func (s *taskSet) countImmediate() (count int) {
	for _, t := range *s {
		if t.immediate {
			count++
		}
	}
	return count
}

func (s *taskSet) remove(t *task) {
	tasks := *s
	i, last := slices.Index(tasks, t), len(tasks)-1
	tasks[i], tasks[last] = tasks[last], nil
	*s = tasks[:last]
}
