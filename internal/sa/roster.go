package sa

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/goipoib/goipoib/verbs"
)

// roster counts a port's memberships. The SA does not: one leave undoes every join from the port,
// whoever sent it. So a group is left only when nobody here, or elsewhere on the host, may need it.
type roster struct {
	// turns puts the joins and leaves of one group in order, and lets those of most others overlap.
	turns [maxInFlight]lock

	mu    sync.Mutex // guards the map, and each seat's holders and joined
	seats map[verbs.GID]*seat
}

// seat is the port's place in one group. It changes only in the group's turn.
type seat struct {
	pkey    verbs.PKey
	holders map[holder]JoinState
	joined  JoinState // what the SA may have granted to this process
	total   JoinState // what it last said that the port has, whoever asked
	foreign bool      // the port was a member before this process joined
}

type holder struct {
	member   *Member
	sendOnly bool
}

func (r *roster) init() {
	r.seats = map[verbs.GID]*seat{}
	for i := range r.turns {
		r.turns[i] = newLock()
	}
}

func (r *roster) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// inTurn calls use with a group's seat, and forgets the seat if that leaves it empty.
func (r *roster) inTurn(ctx context.Context, mgid verbs.GID, use func(*seat) error) error {
	turn := r.turns[int(mgid[15])%len(r.turns)]
	if err := turn.acquire(ctx); err != nil {
		return err
	}
	defer turn.release()
	var s *seat
	r.locked(func() {
		if s = r.seats[mgid]; s == nil {
			s = &seat{holders: map[holder]JoinState{}}
			r.seats[mgid] = s
		}
	})
	defer r.locked(func() {
		if s.joined == 0 && len(s.holders) == 0 {
			delete(r.seats, mgid)
		}
	})
	return use(s)
}

// surplus returns what is joined and no longer held. The roster must be locked.
func (s *seat) surplus() JoinState {
	surplus := s.joined
	for _, state := range s.holders {
		// The port goes on listening for as long as it sends. If a group's last listener tries to stay as
		// a sender, OpenSM 3.3.23 drops the port altogether, and never frees the group.
		surplus &^= state | fullMember
	}
	return surplus
}

// join asks for want.State in a group, and for its other parameters if mask has them.
func (c *Client) join(ctx context.Context, s *seat, want Group, mask uint64) (Group, error) {
	if s.joined == 0 {
		already, err := c.IsMember(ctx, want.GID)
		if err != nil {
			return Group{}, err
		}
		s.pkey, s.foreign = want.PKey, already
	}
	granted, err := c.askGroup(ctx, methodSet, byMGID|byPortGID|byPKey|byState|mask, want)
	if !isRefusal(err) { // a join whose reply was lost has to be undone too
		c.roster.locked(func() { s.joined |= want.State })
	}
	if err == nil {
		s.total = granted.State
	}
	return granted, err
}

// leaveSurplus gives up whatever nobody holds in one group.
func (c *Client) leaveSurplus(ctx context.Context, mgid verbs.GID) error {
	return c.roster.inTurn(ctx, mgid, func(s *seat) error {
		var surplus JoinState
		c.roster.locked(func() { surplus = s.surplus() })
		if surplus == 0 {
			return nil
		}
		port, err := c.activePort(ctx, portMaxAge)
		if err != nil {
			return err
		}
		if s.foreign || hasKernelInterface(c.interfaces, port.GID, s.pkey) {
			c.roster.locked(func() { s.joined &^= surplus })
			return nil
		}
		// One at a time, because the SA refuses the lot if it has lost any; as a listener last, see surplus.
		for state := sendOnlyFullMember; state != 0; state >>= 1 {
			if surplus&state == 0 {
				continue
			}
			_, err := c.askGroup(ctx, methodDelete, byMGID|byPortGID|byState, Group{Route: verbs.Route{GID: mgid}, State: state})
			if err != nil && !isRefusal(err) { // a refusal means that the port is no member
				return err
			}
			s.total &^= state
			c.roster.locked(func() { s.joined &^= state })
		}
		return nil
	})
}

// leaveAllSurplus also repeats the leaves that have failed before.
func (c *Client) leaveAllSurplus(ctx context.Context) error {
	var groups []verbs.GID
	c.roster.locked(func() {
		for mgid, s := range c.roster.seats {
			if s.surplus() != 0 || len(s.holders) == 0 {
				groups = append(groups, mgid)
			}
		}
	})
	return forEach(ctx, groups, c.leaveSurplus)
}

// forEach works on several items at once, until one fails.
func forEach[T any](ctx context.Context, items []T, work func(context.Context, T) error) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(maxInFlight / 2) // leave room for path queries
	for _, item := range items {
		workers.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return work(ctx, item)
		})
	}
	return workers.Wait()
}
