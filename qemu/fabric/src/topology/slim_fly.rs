// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Slim Fly: the McKay-Miller-Širáň graph over the field of q elements, whose diameter is 2.

use super::spec::{product, Spec};
use super::{fail, Error, Topology};

/// A finite field. An element's digits in base `prime` are the coefficients of a polynomial.
struct Field {
    prime: usize,
    order: usize,
    /// The powers of a primitive element, which are all elements but zero.
    powers: Vec<usize>,
    logarithms: Vec<usize>,
}

impl Field {
    fn new(order: usize) -> Option<Self> {
        let prime = (2..=order).find(|divisor| order % divisor == 0)?;
        if prime.pow(order.ilog(prime)) != order {
            return None;
        }
        let mut field = Self {
            prime,
            order,
            powers: Vec::new(),
            logarithms: vec![0; order],
        };
        field.powers = (1..order).find_map(|overflow| field.powers_of_x(overflow))?;
        for (exponent, &power) in field.powers.iter().enumerate() {
            field.logarithms[power] = exponent;
        }
        Some(field)
    }

    /// The powers of x, where the first one beyond the top digit equals `overflow`, if they
    /// come back to 1 only after all others.
    fn powers_of_x(&self, overflow: usize) -> Option<Vec<usize>> {
        let mut powers = vec![1];
        while powers.len() < self.order {
            let shifted = powers[powers.len() - 1] * self.prime;
            match self.add_times(shifted % self.order, shifted / self.order, overflow) {
                1 => break,
                next => powers.push(next),
            }
        }
        (powers.len() == self.order - 1).then_some(powers)
    }

    /// `a`, with `b` added that many times.
    fn add_times(&self, a: usize, times: usize, b: usize) -> usize {
        let places = std::iter::successors(Some(1), |place| Some(place * self.prime));
        places
            .take_while(|&place| place < self.order)
            .map(|place| (a / place + times * (b / place)) % self.prime * place)
            .sum()
    }

    fn add(&self, a: usize, b: usize) -> usize {
        self.add_times(a, 1, b)
    }

    fn multiply(&self, a: usize, b: usize) -> usize {
        match a.min(b) {
            0 => 0,
            _ => self.powers[(self.logarithms[a] + self.logarithms[b]) % self.powers.len()],
        }
    }

    /// The differences between switches that share a cable within a group of the first half.
    /// Those of the second half are these times the primitive element.
    fn steps(&self) -> Vec<usize> {
        let (q, half) = (self.order, self.order / 2);
        let exponents: Vec<_> = match q % 4 {
            3 => (0..half)
                .step_by(2)
                .chain((half..q - 1).step_by(2))
                .collect(),
            _ => (0..q - 1).step_by(2).collect(),
        };
        exponents.into_iter().map(|at| self.powers[at]).collect()
    }
}

pub(super) fn make(spec: &mut Spec<'_>) -> Result<Topology, Error> {
    let [q] = spec.exactly()?;
    let trunks = q + (q + 1) / 4 * 2;
    let adapters = spec.number("adapters", trunks.div_ceil(2))?;
    let mut fly = Topology::sized(
        product(&[2, q, q]),
        product(&[2, q, q, adapters]),
        (trunks + adapters) as u64,
    )?;
    let Some(field) = Field::new(q).filter(|_| q > 2) else {
        fail!("Q is a power of a prime from 3 on, such as 5, 7, 8, 9 or 19");
    };

    let index = |half: usize, group: usize, place: usize| (half * q + group) * q + place;
    let mut last_port = vec![adapters; 2 * q * q];
    let mut join = |fly: &mut Topology, a: usize, b: usize| {
        last_port[a] += 1;
        last_port[b] += 1;
        fly.add_cable((a, last_port[a]), (b, last_port[b]));
    };
    let steps = field.steps();
    for switch in 0..2 * q * q {
        let (half, group, place) = (switch / q / q, switch / q % q, switch % q);
        fly.add_switch(format!("switch-{half}-{group}-{place}"), trunks + adapters);
        for &step in &steps {
            let other = field.add(place, field.multiply(step, field.powers[half]));
            if other > place {
                join(&mut fly, switch, index(half, group, other));
            }
        }
        // A switch of the second half is a line, with a cable to each point on it.
        for x in (0..q).filter(|_| half == 1) {
            let y = field.add(field.multiply(group, x), place);
            join(&mut fly, index(0, x, y), switch);
        }
    }
    fly.add_adapters(0..2 * q * q, adapters);
    Ok(fly)
}
