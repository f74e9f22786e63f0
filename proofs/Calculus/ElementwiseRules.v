(** The printed recipes compute the textbook's functions, and the printed rules their derivatives. *)
From Halfulp Require Export Calculus.Textbook.

Definition follows (e : entry) (f : form) := forall g k a b c,
  finite a -> domain e k a b c ->
  is (recipe f k a b c) (function e k a b c) /\ is (share_a f g k a b c) (g * by_a e k a b c) /\
  is (share_b f g k a b c) (g * by_b e k a b c) /\ is (share_c f g k a b c) (g * by_c e k a b c).

Lemma acos_of_minus_one : acos (-1) = PI.
Proof. change (-1) with (- (1)). rewrite acos_opp, acos_1. ring. Qed.

Lemma round_whole m : round (IZR m) = IZR m.
Proof. unfold round. f_equal. apply Generic_fmt.Znearest_imp. rewrite Rminus_eq_0, Rabs_R0. lra. Qed.

Lemma power_positive a b : 0 < a -> power a b = Rpower a b.
Proof. unfold power. now destruct Rlt_dec. Qed.

(** Leaves nothing but real functions and comparisons. *)
Ltac unfold_terms :=
  cbv -[IZR Rplus Rminus Rmult Rdiv Rinv Ropp pow Rlt Rle Rlt_dec Rle_dec Req_EM_T Rcase_abs not PI largest
        exp ln sqrt sin cos tan asin acos atan sinh cosh tanh arcsinh arccosh arctanh sigmoid erf erfc
        cbrt power Rpower is_whole floor trunc round] in *.

(** Only the sign of a scale or a threshold matters, and [lra] is slow on its digits. *)
Ltac forget_large_powers :=
  repeat match goal with |- context [2 ^ S (S ?n)] =>
    pose proof (pow_lt 2 (S (S n)) Rlt_0_2); generalize dependent (2 ^ S (S n)); intros
  end.

(** Writes each exponential whose argument is a small multiple of [u] in terms of exp u. *)
Ltac exponentials_of u :=
  let e := fresh "e" in
  assert (0 < exp u) by apply exp_pos;
  let E := fresh "E" in remember (exp u) as e eqn:E;
  repeat match goal with |- context [exp ?x] =>
    first [ replace (exp x) with e by (rewrite E; f_equal; field)
          | replace (exp x) with (/ e) by (rewrite E, <- exp_Ropp; f_equal; field)
          | replace (exp x) with (e * e) by (rewrite E, <- exp_plus; f_equal; field)
          | replace (exp x) with (/ (e * e)) by (rewrite E, <- exp_plus, <- exp_Ropp; f_equal; field) ]
  end; clear E.

(** Where [f] is applied to two arguments that are equal, writes them alike. *)
Ltac align f :=
  repeat match goal with |- context [f ?x] => match goal with |- context [f ?y] =>
    assert_fails (constr_eq x y); replace (f y) with (f x) by (f_equal; field; lra)
  end end.

Ltac split_all := repeat match goal with |- _ /\ _ => split | |- True => exact I end.
Ltac each_case := split_all; by_cases; split_all; rewrite ?acos_of_minus_one; note_signs.
Ltac algebra :=
  lazymatch goal with
  | |- _ = _ => solve [field; side_conditions | lra]
  | _ => solve [assumption | lra | nra]
  end.
Ltac rational := each_case; algebra.
Ltac hyperbolic u := unfold sigmoid, tanh, sinh, cosh; exponentials_of u; algebra.

Lemma scaled_root s a : 0 < s -> sqrt (s * s + a * s * (a * s)) = s * sqrt (a * a + 1).
Proof.
  intros H. replace (s * s + _) with (s * s * (a * a + 1)) by ring. rewrite sqrt_mult, sqrt_square; nra.
Qed.

Lemma softplus_reflected a : ln (1 + exp (- a)) = ln (1 + exp a) - a.
Proof.
  pose proof (exp_pos a). rewrite <- (ln_exp a) at 3. rewrite <- ln_div, exp_Ropp by lra. f_equal. field. lra.
Qed.

Lemma round_quotient a b m : b <> 0 -> round ((a - (a - b * IZR m)) / b) = IZR m.
Proof. intros H. rewrite <- (round_whole m) at 2. f_equal. now field. Qed.

Lemma Rpower_lowered a b : 0 < a -> Rpower a (b - 1) = Rpower a b / a.
Proof. intros H. unfold Rminus. now rewrite Rpower_plus, Rpower_Ropp, Rpower_1. Qed.

Lemma root_of_8_over_PI : sqrt (8 / PI) = 2 * sqrt (2 / PI).
Proof.
  replace (8 / PI) with (2 * 2 * (2 / PI)) by lra. rewrite sqrt_mult_alt, sqrt_square; lra.
Qed.

Ltac by_scaled_root a :=
  assert (0 < a * a + 1) by nra; each_case;
  try match goal with |- context [1 / ?r] =>
    assert (0 < 1 / r) by (apply Rdiv_lt_0_compat; lra); generalize dependent (1 / r); intros
  end;
  rewrite ?scaled_root by lra;
  try (rewrite <- (sqrt_sqrt (a * a + 1)) at 3 by lra); note_signs; algebra.

Ltac by_exponentials a :=
  each_case; try algebra; rewrite ?Ropp_involutive, ?softplus_reflected;
    solve [ring | hyperbolic a | hyperbolic (a / 2)].

(** Most forms are the textbook's up to field arithmetic. The others say which identity they need. *)
Ltac check o a b :=
  lazymatch o with
  | Op_asin => align sqrt; rational
  | Op_acos => align sqrt; rational
  | Op_acosh => replace (a * a - 1) with ((a - 1) * (a + 1)) by ring; rewrite sqrt_mult by lra; rational
  | Op_asinh => by_scaled_root a
  | Op_atan => by_scaled_root a
  | Op_cbrt => assert (cbrt a <> 0) by (now apply cbrt_nonzero); rational
  | Op_mod => unfold floor; rewrite round_quotient by easy; each_case; solve [algebra | nra]
  | Op_fmod => unfold trunc; rewrite round_quotient by easy; each_case; solve [algebra | nra]
  | Op_pow => each_case; rewrite ?power_positive, ?Rpower_lowered by easy; algebra
  | Op_gelu => rewrite acos_of_minus_one, sqrt_mult_alt by lra; each_case; align exp; align erfc; algebra
  | Op_gelu_tanh =>
      rewrite acos_of_minus_one, root_of_8_over_PI;
      assert (0 < 8 / PI) by (apply Rdiv_lt_0_compat, PI_RGT_0; lra);
      each_case; try algebra; hyperbolic (sqrt (2 / PI) * (a + 44715 / 1000000 * a ^ 3))
  | Op_binary_cross_entropy => each_case; align ln; algebra
  | Op_probability_cross_entropy => each_case; align ln; algebra
  | _ => first [ each_case; align exp; algebra | by_exponentials a ]
  end.

Theorem the_forms_follow_the_textbook o : List.Forall (follows (textbook o)) (forms o).
Proof.
  destruct o.
  all: lazymatch goal with |- List.Forall _ (forms ?o) =>
    repeat apply List.Forall_cons; try apply List.Forall_nil; intros g k a b c Hfinite Hdomain;
    unfold_terms; forget_large_powers;
    first [solve [check o a b]
        | fail 1 "cannot show that the recipe and rules of" o "follow Calculus/Textbook.v"]
  end.
Qed.

(** * The rules are the derivatives *)

Theorem each_elementwise_rule_is_the_derivative o f g k (a b c : R -> R) :
  In f (forms o) -> finite (a 0) -> domain (textbook o) k (a 0) (b 0) (c 0) ->
  ex_derive a 0 -> ex_derive b 0 -> ex_derive c 0 ->
  is (recipe f k (a 0) (b 0) (c 0)) (function (textbook o) k (a 0) (b 0) (c 0)) /\
  exists ga gb gc,
    is (share_a f g k (a 0) (b 0) (c 0)) ga /\ is (share_b f g k (a 0) (b 0) (c 0)) gb /\
    is (share_c f g k (a 0) (b 0) (c 0)) gc /\
    slope (fun t => g * function (textbook o) k (a t) (b t) (c t)) 0
          (ga * Derive a 0 + gb * Derive b 0 + gc * Derive c 0).
Proof.
  intros Hf Hfinite Hdomain Ha Hb Hc.
  destruct (proj1 (Forall_forall _ _) (the_forms_follow_the_textbook o) f Hf g _ _ _ _ Hfinite Hdomain)
    as (H & H1 & H2 & H3).
  split; [easy|]. do 3 eexists. repeat (split; [eassumption|]).
  eapply slope_eq; [now apply slope_scale, the_textbook_is_right|ring].
Qed.

(** The table has pow for a positive base. A whole exponent from 1 to 2^53 allows any base. *)
Theorem the_rule_for_whole_powers_is_the_derivative f g k a m c :
  In f (forms Op_pow) -> INR (S m) <= 2 ^ 53 ->
  is (recipe f k a (INR (S m)) c) (a ^ S m) /\
  is (share_a f g k a (INR (S m)) c) (g * Derive (fun x => x ^ S m) a).
Proof.
  assert (Hwhole : forall m, is_whole (INR m) /\ power a (INR m) = a ^ m /\ 0 <= INR m).
  { intros n. unfold is_whole, floor, power.
    rewrite INR_IZR_INZ, Raux.Zfloor_IZR, <- pow_powerRZ, <- INR_IZR_INZ.
    repeat split; [|apply pos_INR]. destruct Rlt_dec; [now apply Rpower_pow|easy]. }
  intros Hf Hm. rewrite Derive_pow, Derive_id by apply ex_derive_id. cbn [pred].
  destruct (Hwhole m) as (? & Hlowered & ?), (Hwhole (S m)) as (? & Hpower & ?).
  replace (INR m) with (INR (S m) - 1) in * by (rewrite S_INR; ring). clear Hwhole.
  generalize dependent (INR (S m)). generalize (a ^ m) (a ^ S m). intros lowered raised b. intros.
  revert f Hf.
  apply Forall_forall.
  repeat apply List.Forall_cons; try apply List.Forall_nil; unfold_terms; forget_large_powers;
    each_case; rewrite ?Hlowered; solve [algebra | tauto].
Qed.
