//! Tests of the store through its public calls, with [`amp::Amp`] playing the PE's part.

mod amp;
mod damage;
mod faults;
mod indexes;
mod model;
mod partitions;
mod protocol;
mod random;
mod reads;
mod rows;
mod threads;
mod upkeep;
