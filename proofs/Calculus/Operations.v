(** All the operations that are proved, each with its printed form and its meaning. An operation that the C++
    lists and that has no row here leaves the table incomplete, which Coq refuses. *)
From Halfulp Require Export Calculus.ElementwiseRules Calculus.LinearRules Calculus.ProductRules
  Calculus.NormRules Calculus.CrossEntropyRules Calculus.AttentionRules.

Section Elementwise.
  (** The attribute [k] may differ from element to element, as the condition of [where] does. *)
  Variables (o : operation) (f : form) (s : shape) (k : tensor).

  Let shapes := firstn (arity f) [s; s; s].
  Let at_each {A} (h : R -> R -> R -> R -> A) (x : nat -> tensor) (i : index) : A :=
    h (k i) (x O i) (x 1%nat i) (x 2%nat i).
  Let values (x : nat -> term) := filled_up (length shapes) (fun _ => 0) (fun p i => val (x p i)).
  Let share (position : nat) := match position with O => share_a f | 1%nat => share_b f | _ => share_c f end.

  Definition on_each_element := {|
    operand_shapes := shapes;
    result_shape := s;
    result_term x := at_each (recipe f) (values x);
    share_term position g x i := at_each (share position (val (g i))) (values x) i;
  |}.
  Let of_three := Meaning (fun x => forall i, inside s i -> finite (x O i) /\
    at_each (Textbook.domain (textbook o)) x i)
                          (at_each (function (textbook o))).
  Definition at_each_element := with_defaults (length shapes) (fun _ => 0) of_three.

  Lemma elementwise_on_tensors : In f (forms o) -> implements on_each_element at_each_element.
  Proof.
    intros Hf. pose proof (proj1 (Forall_forall _ _) (the_forms_follow_the_textbook o) f Hf) as H.
    pose (partial p := match p with O => by_a | 1%nat => by_b | _ => by_c end (textbook o)).
    eapply implements_by_rule.
    - apply (defaults_keep_the_derivative shapes (skipn (arity f) [s; s; s]) _ s of_three
               (fun p c x i => c i * at_each (partial p) x i)).
      unfold shapes. rewrite firstn_skipn. intros x d c Hx Hd.
      cbv [paired length]. cbn [sum nth]. unfold inner. rewrite Rplus_0_l, <- !sum_over_plus.
      apply slope_sum_over. intros i Hi.
      assert (Ha := Hd O i ltac:(cbn; lia) Hi). assert (Hb := Hd 1%nat i ltac:(cbn; lia) Hi).
      assert (Hc := Hd 2%nat i ltac:(cbn; lia) Hi). eapply slope_eq.
      + apply slope_scale, (the_textbook_is_right o (k i) (fun t => x t O i) (fun t => x t 1%nat i)
                              (fun t => x t 2%nat i) (proj2 (Hx i Hi))); eexists; eassumption.
      + rewrite (is_derive_unique _ _ _ Ha), (is_derive_unique _ _ _ Hb), (is_derive_unique _ _ _ Hc).
        unfold at_each, partial. ring.
    - intros x Hx i [Hfinite Hdomain]%Hx. exact (proj1 (H 0 _ _ _ _ Hfinite Hdomain)).
    - intros g x Hx p Hp i Hi. assert (E : nth p shapes [] = s).
      { apply (nth_In shapes []) in Hp. revert Hp. generalize (nth p shapes []). unfold shapes.
        generalize (arity f). intros [|[|[|[|]]]] ?; cbn; intuition congruence. }
      change (inside (nth p shapes []) i) in Hi. rewrite E in Hi. destruct (Hx i Hi) as [Hfinite Hdomain].
      destruct (H (g i) _ _ _ _ Hfinite Hdomain) as (_ & Ha & Hb & Hc).
      destruct p as [|[|]]; [exact Ha|exact Hb|exact Hc].
  Qed.
End Elementwise.

Definition tensor_meaning (o : tensor_operation) (s : attributes) : tensor_form -> meaning :=
  let n := extent s 0 in
  match o with
  | Op_permute | Op_broadcast | Op_sum | Op_mean | Op_concat => as_defined True
  | Op_reshape => as_defined (count (any_shape s 0) = count (any_shape s 1))
  | Op_slice => as_defined (fits (any_integers s 2) (any_integers s 3) (any_shape s 1) (any_shape s 0))
  | Op_gather | Op_scatter_add => as_defined (labels_in_range s)

  | Op_matmul => over_batches o s 3 (product_of s 2)
  | Op_matmul_add => over_batches o s 3 (product_of s 3)

  | Op_softmax => over_batches o s 1 (on_a_row (all_finite n) (softmax n))
  | Op_log_softmax => over_batches o s 1 (on_a_row (all_finite n) (log_softmax n))
  | Op_rms_norm | Op_narrow_rms_norm => over_batches o s 1 (rms_norm_of s 1)
  | Op_rms_norm_with_weight | Op_narrow_rms_norm_with_weight => over_batches o s 1 (rms_norm_of s 2)
  | Op_layer_norm | Op_narrow_layer_norm => over_batches o s 1 (layer_norm_of s 1)
  | Op_layer_norm_with_weight | Op_narrow_layer_norm_with_weight => over_batches o s 1 (layer_norm_of s 2)
  | Op_layer_norm_with_weight_and_bias | Op_narrow_layer_norm_with_weight_and_bias =>
      over_batches o s 1 (layer_norm_of s 3)

  | Op_each_cross_entropy => fun _ => each_loss s every_row
  | Op_summed_cross_entropy => fun _ => summed_loss s every_row
  | Op_mean_cross_entropy => fun _ => mean_loss s every_row
  | Op_each_cross_entropy_ignoring => fun _ => each_loss s (rows_not_ignored s)
  | Op_summed_cross_entropy_ignoring => fun _ => summed_loss s (rows_not_ignored s)
  | Op_mean_cross_entropy_ignoring => fun _ => mean_loss s (rows_not_ignored s)

  | Op_attention => over_batches o s 3 (attention_with s (inverse_root s) every_key)
  | Op_attention_with_scale => over_batches o s 3 (attention_with s (any_real s) every_key)
  | Op_causal_attention => over_batches o s 3 (attention_with s (inverse_root s) earlier_keys)
  | Op_causal_attention_with_scale => over_batches o s 3 (attention_with s (any_real s) earlier_keys)
  | Op_masked_attention => over_batches o s 3 (attention_with s (inverse_root s) (keys_of_the_mask s))
  | Op_masked_attention_with_scale => over_batches o s 3 (attention_with s (any_real s) (keys_of_the_mask s))
  end.

Create HintDb rules discriminated.
#[local] Hint Resolve the_rule_of_permute_is_its_adjoint the_rule_of_broadcast_is_its_adjoint
  the_rule_of_sum_is_its_adjoint the_rule_of_mean_is_its_adjoint the_rules_of_concat_are_its_adjoint
  the_rule_of_reshape_is_its_adjoint the_rule_of_slice_is_its_adjoint the_rule_of_gather_is_its_adjoint
  the_rules_of_scatter_add_are_its_adjoint the_rules_of_matmul_are_its_derivative
  the_rules_of_matmul_add_are_its_derivative the_rule_of_softmax_is_its_derivative
  the_rule_of_log_softmax_is_its_derivative : rules.

Theorem each_tensor_rule_is_the_derivative o s : positive_extents s -> each_form o s (tensor_meaning o s).
Proof.
  intros Hs.
  pose proof (the_rules_of_rms_norm_are_its_derivative s Hs) as ([? ?] & ? & ?).
  pose proof (the_rules_of_layer_norm_are_its_derivative s Hs) as ((? & ? & ?) & ? & ? & ?).
  pose proof (the_rule_of_cross_entropy_is_its_derivative s Hs) as (? & ? & ?).
  pose proof (the_rule_of_cross_entropy_with_an_ignored_label_is_its_derivative s Hs) as (? & ? & ?).
  pose proof (the_rules_of_attention_are_its_derivative s Hs) as [? ?].
  pose proof (the_rules_of_causal_attention_are_its_derivative s Hs) as [? ?].
  pose proof (the_rules_of_masked_attention_are_its_derivative s Hs) as [? ?].
  destruct o; cbv [tensor_meaning]; solve [auto with nocore rules].
Qed.

(** An operation with its shapes and attributes, and one of its forms. *)
Inductive call :=
| Elementwise (o : operation) (f : form) (s : shape) (k : tensor)
| OnTensors (o : tensor_operation) (s : attributes) (p : tensor_form).

Definition is_printed (c : call) : Prop :=
  match c with
  | Elementwise o f _ _ => In f (forms o)
  | OnTensors o s p => positive_extents s /\ In p (tensor_forms o s)
  end.
Definition form_of (c : call) : tensor_form :=
  match c with Elementwise _ f s k => on_each_element f s k | OnTensors _ _ p => p end.
Definition meaning_of (c : call) : meaning :=
  match c with Elementwise o f s k => at_each_element o f s k | OnTensors o s p => tensor_meaning o s p end.

Theorem each_printed_rule_is_the_derivative c : is_printed c -> implements (form_of c) (meaning_of c).
Proof.
  destruct c as [|o s p]; [apply elementwise_on_tensors|]. intros [Hs Hp]. revert p Hp.
  now apply Forall_forall, each_tensor_rule_is_the_derivative.
Qed.
