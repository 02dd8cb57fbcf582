// SPDX-License-Identifier: GPL-2.0

//! What the fuzz targets share.

use stateright::{Expectation, Model};
use std::fmt::Debug;

/// Walks through `model`, in which each of `choices` picks the next step, and checks each state.
pub fn walk<M: Model<State: Debug> + Debug>(model: &M, choices: &[u8]) {
    let mut properties = model.properties();
    let mut state = model.init_states().remove(0);
    let mut steps = Vec::new();

    properties.retain(|property| property.expectation == Expectation::Always);
    for &choice in choices {
        steps.clear();
        model.actions(&state, &mut steps);
        let Some(index) = usize::from(choice).checked_rem(steps.len()) else {
            return;
        };

        state = model
            .next_state(&state, steps.swap_remove(index))
            .unwrap_or(state);
        for property in &properties {
            let holds = (property.condition)(model, &state);
            assert!(
                holds,
                "'{}' is violated in {model:?} by {state:?}",
                property.name
            );
        }
    }
}
