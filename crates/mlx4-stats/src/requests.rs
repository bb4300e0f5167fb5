//! Counts requests that get no response, in bounded memory and without reading a clock.

use zerocopy::FromZeros;

const BUCKETS: usize = 64;
const WAYS: usize = 8;

#[derive(Clone, Copy, Debug, FromZeros)]
struct Request {
    tid: u64,
    class: u8,
    /// Calls of `expire` that it has left; 0 marks a free place.
    lives: u8,
}

/// The requests of one port that await a response. Too large for a kernel stack.
#[derive(Debug, FromZeros)]
pub struct OpenRequests([[Request; WAYS]; BUCKETS]);

impl OpenRequests {
    #[inline]
    fn bucket(&mut self, tid: u64) -> &mut [Request] {
        let index = tid.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKETS.trailing_zeros());
        self.0
            .get_mut(index as usize)
            .map_or(&mut [], |bucket| bucket)
    }

    /// Notes a request. A retry renews the first; one that finds no room is not followed.
    #[inline]
    pub fn sent(&mut self, class: u8, tid: u64) {
        let bucket = self.bucket(tid);
        let known = bucket
            .iter()
            .position(|open| open.lives != 0 && open.tid == tid && open.class == class);
        let place = known.or_else(|| bucket.iter().position(|open| open.lives == 0));
        if let Some(request) = place.and_then(|place| bucket.get_mut(place)) {
            *request = Request {
                tid,
                class,
                lives: 2,
            };
        }
    }

    /// Notes a response.
    pub fn answered(&mut self, class: u8, tid: u64) {
        for open in self.bucket(tid) {
            if open.tid == tid && open.class == class {
                open.lives = 0;
            }
        }
    }

    /// Gives up on the requests that were already open at the call before, with the class of each.
    pub fn expire(&mut self, mut unanswered: impl FnMut(u8)) {
        for open in self
            .0
            .as_flattened_mut()
            .iter_mut()
            .filter(|open| open.lives != 0)
        {
            open.lives -= 1;
            if open.lives == 0 {
                unanswered(open.class);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expired(requests: &mut OpenRequests) -> usize {
        let mut count = 0;
        requests.expire(|_| count += 1);
        count
    }

    #[test]
    fn a_retried_request_is_unanswered_once_and_only_after_a_whole_period() {
        let mut requests = OpenRequests::new_zeroed();
        (0..3).for_each(|_| requests.sent(0x81, 7));
        assert_eq!([(); 3].map(|()| expired(&mut requests)), [0, 1, 0]);
    }

    #[test]
    fn only_a_response_of_the_same_class_answers() {
        let mut requests = OpenRequests::new_zeroed();
        (0..200).for_each(|tid| requests.sent(0x03, tid));
        (0..150).for_each(|tid| requests.answered(0x03, tid));
        (150..200).for_each(|tid| requests.answered(0x04, tid));
        assert_eq!([(); 2].map(|()| expired(&mut requests)), [0, 50]);
    }
}
