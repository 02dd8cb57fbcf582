// SPDX-License-Identifier: GPL-2.0

//! An ordered map on the kernel's red-black trees. Inserting never allocates: nodes are reserved.

use crate::{
    alloc::Flags,
    bindings::{self, rb_node, rb_root},
    container_of,
    prelude::*,
};
use core::{
    cmp::Ordering,
    marker::PhantomData,
    mem::{self, MaybeUninit},
    ptr::null_mut,
};

struct Node<K, V> {
    links: rb_node,
    key: K,
    value: V,
}

impl<K, V> Node<K, V> {
    /// # Safety
    ///
    /// `links` must be the field of a node.
    unsafe fn of(links: *mut rb_node) -> *mut Self {
        // SAFETY: As the caller promises.
        unsafe { container_of!(links, Self, links) }
    }

    /// # Safety
    ///
    /// `links` must be null, or the field of a node that stays as it is for `'a`.
    unsafe fn pair<'a>(links: *mut rb_node) -> Option<(&'a K, &'a V)> {
        // SAFETY: As the caller promises.
        let node = (!links.is_null()).then(|| unsafe { &*Self::of(links) })?;

        Some((&node.key, &node.value))
    }
}

/// The memory for a node.
pub struct RBTreeNodeReservation<K, V>(KBox<MaybeUninit<Node<K, V>>>);

// SAFETY: It holds no key or value.
unsafe impl<K, V> Send for RBTreeNodeReservation<K, V> {}
// SAFETY: Likewise.
unsafe impl<K, V> Sync for RBTreeNodeReservation<K, V> {}

impl<K, V> RBTreeNodeReservation<K, V> {
    /// Allocates it.
    pub fn new(flags: Flags) -> Result<Self> {
        Ok(Self(KBox::new_uninit(flags)?))
    }

    /// Fills it.
    pub fn into_node(self, key: K, value: V) -> RBTreeNode<K, V> {
        let links = rb_node::default();

        RBTreeNode(self.0.write(Node { links, key, value }))
    }
}

/// A key and its value, outside any tree.
pub struct RBTreeNode<K, V>(KBox<Node<K, V>>);

/// The map.
///
/// # Invariants
///
/// `root` leads to the links of boxed nodes, which the tree owns, in the order of their keys.
pub struct RBTree<K, V> {
    root: rb_root,
    _owns: PhantomData<KBox<(K, V)>>,
}

// SAFETY: It owns its keys and values.
unsafe impl<K: Send, V: Send> Send for RBTree<K, V> {}
// SAFETY: A shared reference only reads them.
unsafe impl<K: Sync, V: Sync> Sync for RBTree<K, V> {}

/// Where a key is, or would be: the pointer `link`, of `parent` or else of the root.
struct Place {
    parent: *mut rb_node,
    link: *mut *mut rb_node,
}

impl<K, V> RBTree<K, V> {
    /// An empty one.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self {
            root: rb_root::default(),
            _owns: PhantomData,
        }
    }

    /// Whether it has no key.
    pub fn is_empty(&self) -> bool {
        self.root.rb_node.is_null()
    }

    /// The keys and values, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        // SAFETY: By the type invariant.
        let mut next = unsafe { bindings::rb_first(&self.root) };

        core::iter::from_fn(move || {
            // SAFETY: It is null or a node of the tree, which is borrowed.
            let pair = unsafe { Node::pair(next) }?;
            // SAFETY: It is a node of the tree.
            next = unsafe { bindings::rb_next(next) };
            Some(pair)
        })
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    /// The values, in the order of their keys.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// # Safety
    ///
    /// `links` must be of a node of this tree.
    unsafe fn unlink(&mut self, links: *mut rb_node) -> RBTreeNode<K, V> {
        // SAFETY: As the caller promises. The tree gives up the box.
        unsafe {
            bindings::rb_erase(links, &mut self.root);
            RBTreeNode(KBox::from_raw(Node::of(links)))
        }
    }
}

impl<K: Ord, V> RBTree<K, V> {
    /// The node with the least key that is not below `key`, or null.
    fn lower_bound(&self, key: &K) -> *mut rb_node {
        let (mut links, mut best) = (self.root.rb_node, null_mut());

        // SAFETY: It is null or a node of the tree, which is borrowed.
        while let Some((here, _)) = unsafe { Node::<K, V>::pair(links) } {
            // SAFETY: It is a node of the tree.
            let children = unsafe { &*links };

            match here.cmp(key) {
                Ordering::Equal => return links,
                Ordering::Less => links = children.rb_right,
                Ordering::Greater => (best, links) = (links, children.rb_left),
            }
        }
        best
    }

    fn find(&self, key: &K) -> Option<*mut rb_node> {
        let links = self.lower_bound(key);
        // SAFETY: It is null or a node of the tree, which is borrowed.
        let (found, _) = unsafe { Node::<K, V>::pair(links) }?;

        (found == key).then_some(links)
    }

    /// The value of `key`.
    pub fn get(&self, key: &K) -> Option<&V> {
        // SAFETY: It is a node of the tree, which is borrowed.
        Some(unsafe { &(*Node::<K, V>::of(self.find(key)?)).value })
    }

    /// The value of `key`, for changing it.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let links = self.find(key)?;

        // SAFETY: `find` returns a node of this tree, which is borrowed exclusively.
        Some(unsafe { &mut (*Node::<K, V>::of(links)).value })
    }

    /// The least key that is not below `key`.
    pub fn cursor_lower_bound(&self, key: &K) -> Option<Cursor<'_, K, V>> {
        // SAFETY: It is null or a node of the tree, which is borrowed.
        unsafe { Node::pair(self.lower_bound(key)) }.map(Cursor)
    }

    /// Takes `key` out, and frees nothing.
    pub fn remove_node(&mut self, key: &K) -> Option<RBTreeNode<K, V>> {
        let links = self.find(key)?;

        // SAFETY: It is a node of the tree.
        Some(unsafe { self.unlink(links) })
    }

    /// Takes `key` out.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        Some(KBox::into_inner(self.remove_node(key)?.0).value)
    }

    /// Puts `node` in, and returns the one that had its key.
    pub fn insert(&mut self, node: RBTreeNode<K, V>) -> Option<RBTreeNode<K, V>> {
        let old = self.remove_node(&node.0.key);

        self.link(node);
        old
    }

    /// Puts in a node whose key the tree lacks.
    fn link(&mut self, node: RBTreeNode<K, V>) -> &mut V {
        let root = &raw mut self.root;
        let mut place = Place {
            parent: null_mut(),
            // SAFETY: `root` is valid.
            link: unsafe { &raw mut (*root).rb_node },
        };

        // SAFETY: `link` is a pointer of the tree, so null or a node of it.
        while let Some((here, _)) = unsafe { Node::<K, V>::pair(*place.link) } {
            let goes_right = *here < node.0.key;

            // SAFETY: It is a node of the tree.
            unsafe {
                place.parent = *place.link;
                place.link = match goes_right {
                    true => &raw mut (*place.parent).rb_right,
                    false => &raw mut (*place.parent).rb_left,
                };
            }
        }

        let node = KBox::into_raw(node.0);
        // SAFETY: `place` is a null pointer of the tree. The value is borrowed with the tree.
        // INVARIANT: The tree takes the box, at the place of its key.
        unsafe {
            bindings::rb_insert(&raw mut (*node).links, place.parent, place.link, root);
            &mut (*node).value
        }
    }

    /// The place of `key`, whether or not it has a value.
    pub fn entry(&mut self, key: K) -> Entry<'_, K, V> {
        match self.find(&key) {
            Some(links) => {
                // SAFETY: It is a node of the tree, which is borrowed.
                Entry::Occupied(OccupiedEntry(unsafe { &(*Node::<K, V>::of(links)).value }))
            }
            None => Entry::Vacant(VacantEntry { tree: self, key }),
        }
    }
}

impl<K, V> Drop for RBTree<K, V> {
    fn drop(&mut self) {
        while !self.is_empty() {
            // SAFETY: The root is a node of the tree.
            mem::drop(unsafe { self.unlink(self.root.rb_node) });
        }
    }
}

/// A key of a tree.
pub struct Cursor<'a, K, V>((&'a K, &'a V));

impl<K, V> Cursor<'_, K, V> {
    /// The key and its value.
    pub fn current(&self) -> (&K, &V) {
        self.0
    }
}

/// The place of a key.
pub enum Entry<'a, K, V> {
    /// It has a value.
    Occupied(OccupiedEntry<'a, V>),
    /// It has none.
    Vacant(VacantEntry<'a, K, V>),
}

/// The place of a key that has a value.
pub struct OccupiedEntry<'a, V>(&'a V);

impl<V> OccupiedEntry<'_, V> {
    /// The value.
    pub fn get(&self) -> &V {
        self.0
    }
}

/// The place of a key that has no value.
pub struct VacantEntry<'a, K, V> {
    tree: &'a mut RBTree<K, V>,
    key: K,
}

impl<'a, K: Ord, V> VacantEntry<'a, K, V> {
    /// Gives it one.
    pub fn insert(self, value: V, node: RBTreeNodeReservation<K, V>) -> &'a mut V {
        self.tree.link(node.into_node(self.key, value))
    }
}
