package pool

// list is a doubly linked list whose nodes live inside its items, so that
// joining and leaving cost no allocation and no search.
type list[T any] struct {
	front, back *node[T]
	len         int
}

type node[T any] struct {
	item       *T
	prev, next *node[T]
	in         *list[T] // nil while in no list
}

func (l *list[T]) pushBack(n *node[T]) { l.link(n, l.back, nil) }

func (l *list[T]) pushFront(n *node[T]) { l.link(n, nil, l.front) }

func (l *list[T]) link(n, prev, next *node[T]) {
	n.prev, n.next, n.in = prev, next, l
	*l.after(prev), *l.before(next) = n, n
	l.len++
}

// leave takes n out of its list, if it is in one.
func (n *node[T]) leave() {
	if l := n.in; l != nil {
		*l.after(n.prev), *l.before(n.next) = n.next, n.prev
		l.len--
		n.prev, n.next, n.in = nil, nil, nil
	}
}

// after returns the pointer to the node that follows n; nil stands for the list's ends.
func (l *list[T]) after(n *node[T]) **node[T] {
	if n == nil {
		return &l.front
	}
	return &n.next
}

func (l *list[T]) before(n *node[T]) **node[T] {
	if n == nil {
		return &l.back
	}
	return &n.prev
}
