(** The printed rules of matmul are its derivative. *)
From Halfulp Require Export Calculus.Forms.

(** a[m, n] times b[n, p], plus an addend. *)
Definition product (n : nat) :=
  everywhere (fun x i => sum n (fun l => x O [hd O i; l] * x 1%nat [l; hd O (tl i)]) + x 2%nat i).

Lemma derivative_of_a_product m n p :
  is_derivative [[m; n]; [n; p]; [m; p]] [m; p] (product n) (fun k c x i =>
    match k with
    | O => sum p (fun l => c [hd O i; l] * x 1%nat [hd O (tl i); l])
    | 1%nat => sum m (fun l => x O [l; hd O i] * c [l; hd O (tl i)])
    | _ => c i
    end).
Proof.
  intros x d c _ Hd. eapply slope_eq.
  - apply slope_sum. intros i Hi. apply slope_sum. intros j Hj. apply slope_scale, slope_plus.
    + apply slope_sum. intros l Hl.
      apply (slope_times (fun t => x t O [i; l]) (fun t => x t 1%nat [l; j])); apply Hd; cbn; auto.
    + apply (Hd 2%nat [i; j]); cbn; auto.
  - cbv [paired length]. cbn [sum]. cbv [inner sum_over nth hd tl]. term_by_term m. term_by_term p.
    rewrite Rmult_plus_distr_l. apply (f_equal2 Rplus); [term_by_term n|]; ring.
Qed.

Section AnyExtents.
  Variable s : attributes.
  Hypothesis Hs : positive_extents s.

  (** Of the operands a, b and the addend, the first [given]. *)
  Definition product_of (given : nat) := with_defaults given (fun _ => 0) (product (extent s 1)).

  Ltac as_a_product more :=
    unfold_unbatched;
    lazymatch goal with |- implements ?p _ =>
      eapply implements_by_rule;
      [ apply (defaults_keep_the_derivative (operand_shapes p) more), derivative_of_a_product
      | intros ?x _ | intros ?g ?x _; each_operand ]
    end;
    each_element; cbv [means product_of product everywhere with_defaults]; unfold_layout; read_term; ring.

  Theorem the_rules_of_matmul_are_its_derivative :
    each_form Op_matmul s (over_batches Op_matmul s 3 (product_of 2)).
  Proof.
    assert (H : implements (unbatched Op_matmul s) (product_of 2)) by as_a_product [[extent s 0; extent s 2]].
    each_batched_form H.
  Qed.

  Theorem the_rules_of_matmul_add_are_its_derivative :
    each_form Op_matmul_add s (over_batches Op_matmul_add s 3 (product_of 3)).
  Proof.
    assert (H : implements (unbatched Op_matmul_add s) (product_of 3)) by as_a_product (@nil shape).
    each_batched_form H.
  Qed.
End AnyExtents.
