"""How much lower each estimate is without each part of a case."""

from collections.abc import Callable

import tensorflow as tf

from nested_mil_tf.inference.cases import Cases


def effects(cases: Cases, estimates: tf.Tensor, of_instances: bool) -> dict[str, tf.Tensor]:
    """Each is [bags, parts, estimates]. Instances may be too many to hide one by one."""

    def of_each(without: Callable[[tf.Tensor], tf.Tensor], count: tf.Tensor) -> tf.Tensor:
        each = tf.map_fn(
            lambda at: estimates - without(at),
            tf.range(count),
            fn_output_signature=tf.TensorSpec(estimates.shape),
        )
        # With nothing to hide, the loop can't know its results' shape.
        shape = tf.concat([[count], tf.shape(estimates)], axis=0)
        return tf.transpose(tf.reshape(each, shape), [1, 0, 2])

    def hiding(hidden: tf.Tensor) -> tf.Tensor:
        return cases.estimates(
            cases.see_instances(tf.where(hidden, -1, cases.slots)), cases.columns
        )

    def blanking(blank: tf.Tensor) -> tf.Tensor:
        return cases.estimates(cases.instances, cases.columns_without(blank))

    sub_bags, numbers = len(cases.model.data.sub_bags), cases.request.numbers
    found = {
        "sub_bag_effects": of_each(lambda at: hiding(tf.range(sub_bags)[:, None] == at), sub_bags)
    }
    if of_instances:
        found["photo_effects"] = of_each(
            lambda at: hiding(cases.slots == numbers[:, at, None, None]), tf.shape(numbers)[1]
        )
    if cases.cells:
        count = len(cases.cells.numbers)
        # One more turn of the loop blanks them all.
        by_column = of_each(lambda at: blanking((tf.range(count) == at) | (at == count)), count + 1)
        without_photos = cases.estimates(cases.instances.none(), cases.columns)
        found["column_effects"] = by_column[:, :count]
        found["input_effects"] = tf.stack([estimates - without_photos, by_column[:, count]], axis=1)
    return found
